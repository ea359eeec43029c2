"""`envkit export`: one function for the four formats."""

import json
from pathlib import Path
from typing import Literal

from envkit.build import compile_wheels
from envkit.cache import Cache
from envkit.errors import InputError
from envkit.export.installable import copy_into, export_pylock, export_requirements
from envkit.export.sbom import bill_of_materials
from envkit.files import write_text
from envkit.platforms import Cpu
from envkit.project import Locked
from envkit.variants import label_wheel, variants_filename

Format = Literal["pylock", "requirements", "cyclonedx", "wheels"]
_FILENAMES = {"pylock": "pylock.toml", "requirements": "requirements.txt", "cyclonedx": "bom.cdx.json"}


def export(
    locked: Locked,
    cpu: Cpu,
    form: Format,
    out: Path,
    cache: Cache,
    *,
    variants: bool = False,
    offline: bool = False,
) -> list[Path]:
    """The files written, the main one first. If `out` is a folder, a file gets its usual name there."""
    if form == "wheels":
        return _export_wheels(locked, cpu, out, cache, variants, offline)
    if variants:
        raise InputError("--variants goes only with --format wheels.", remedy="Leave it out.")
    if out.is_dir() or (not out.suffix and form == "pylock"):
        out = out / _FILENAMES[form]
    if out.resolve() == locked.path.resolve():
        raise InputError(f"{out} is the stack's own lock.", remedy="Choose another --out.")
    if form == "cyclonedx":
        write_text(out, json.dumps(bill_of_materials(locked.lock, cpu, locked.name), indent=2) + "\n")
        return [out]
    write = export_pylock if form == "pylock" else export_requirements
    return write(locked, cpu, out, cache, offline=offline)


def _export_wheels(
    locked: Locked, cpu: Cpu, out: Path, cache: Cache, variants: bool, offline: bool
) -> list[Path]:
    if out.exists() and not out.is_dir():
        raise InputError(f"{out} is a file.", remedy="Give --out a folder.")
    wheels, stack = compile_wheels(locked, cpu, cache, offline=offline), locked.lock.stack
    out.mkdir(parents=True, exist_ok=True)
    written = []
    for source in locked.lock.sources_for(cpu):
        wheel = wheels[source.name]
        # A wheel with no GPU code is the same for every GPU, so it needs no label.
        if variants and source.toolchain == "cuda":
            written += [label_wheel(wheel, stack.cuda, stack.gpus, out), out / variants_filename(wheel.name)]
        else:
            written += copy_into(out, [(wheel.name, wheel)])
    return written
