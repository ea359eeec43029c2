"""Lets a root of the other CPU run with no binfmt set-up: each program becomes a script that calls qemu."""

import os
import shlex
import struct
from pathlib import Path

from ..common import layout

_ELF_MACHINES = {"x86_64": 62, "aarch64": 183}
# qemu's default Arm CPU has pointer authentication, which makes it several times slower.
_MODELS = {"x86_64": "max", "aarch64": "neoverse-n1"}


def _is_program(path: Path, cpu: str) -> bool:
    if ".so" in path.suffixes or path.is_symlink() or not path.stat().st_mode & 0o100:
        return False
    with path.open("rb") as stream:
        header = stream.read(20)
    kinds = [struct.pack("<HH", kind, _ELF_MACHINES[cpu]) for kind in (2, 3)]
    return header[:4] == b"\x7fELF" and header[16:] in kinds


def wrap_programs(root: Path, cpu: str) -> list[str]:
    """Returns the paths that it changed. A program stays in its folder, so that $ORIGIN still holds."""
    changed = []
    for folder, _, names in os.walk(root):
        for name in names:
            if _is_program(program := Path(folder, name), cpu):
                real = program.rename(program.with_name(f".{name}.{cpu}")).relative_to(root)
                qemu = f'{layout.EMULATOR}/qemu -cpu {_MODELS[cpu]} -0 "$0" {shlex.quote(f"/{real}")}'
                program.write_text(f'#!{layout.EMULATOR}/busybox sh\nexec {qemu} "$@"\n')
                program.chmod(0o755)
                changed += [str(real), str(program.relative_to(root))]
    return changed
