"""From a lock to a folder that Docker, Podman, Apptainer or Nix builds with no envkit at hand."""

import contextlib
import hashlib
import os
import re
import shutil
import tempfile
from collections.abc import Collection, Sequence
from pathlib import Path

from envkit.model.locked import Locked
from envkit.model.platforms import CPUS, Cpu
from envkit.render import addresses
from envkit.render.contents import BUILD_FILES, CARRIED, Content, carried_packages, contents
from envkit.render.plans import PLAN_START
from envkit.store.cache import Cache
from envkit.store.downloads import Downloader
from envkit.support.errors import InputError
from envkit.support.files import sha256_file

_FOLDERS = ("builder", "plans")
_OWN = (*BUILD_FILES, addresses.FILE, *_FOLDERS)
_MARK = b"Written by `envkit render`"
_STEP = r"plans/(tools|image|(toolchain|compile)-[^/]+)"
_PLAN = re.compile(rf"{_STEP}/[^/]+\.json")
# Files that another lock, or an earlier release, may have rendered.
_ONCE_RENDERED = re.compile(
    rf"({_STEP}|{CARRIED})/[0-9a-f]{{64}}|builder/inside/((steps|common|root|compiling|rendered)/\w+|additions|archives|"
    r"build_wheel|bytecode|driver(_stub)?|emulate|finish|git|gpu_\w+|index_pages|layout|links|oci_writer|"
    r"redaction|resources|retry|simple|unpack|wheel_install|wheels)\.py"
)


def _contents(locked: Locked, targets: Sequence[Cpu] | None, cache: Cache) -> dict[str, Content]:
    cpus = sorted(targets or locked.lock.stack.platforms, reverse=True)
    return contents(locked, cpus, Downloader.of(cache, locked))


def _is_marked(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as stream:
        return _MARK in stream.read(400)


def _require_room(out: Path) -> None:
    """Other files may lie beside the rendered ones, but none of the user's is replaced."""
    if os.path.lexists(out) and not out.is_dir():
        raise InputError(f"{out} is not a folder.", remedy="Choose another --out.")
    rendered_before = any(_is_marked(out / name) for name in BUILD_FILES)
    for name in _OWN:
        if os.path.lexists(out / name) and not (
            _is_marked(out / name) if name in BUILD_FILES else rendered_before
        ):
            raise _not_ours(out / name)


def _left_over(out: Path, wanted: Collection[str]) -> list[str]:
    """What an earlier render wrote and this one does not. All other files are the user's."""

    def was_rendered(name: str) -> bool:
        if not _PLAN.fullmatch(name):
            return bool(_ONCE_RENDERED.fullmatch(name))
        with (out / name).open("rb") as plan:
            return PLAN_START.encode().startswith(plan.read(len(PLAN_START)))

    present = (path for folder in _FOLDERS for path in (out / folder).rglob("*") if path.is_file())
    names = {str(path.relative_to(out)) for path in present}
    return sorted(filter(was_rendered, names.difference(wanted)))


def _require_no_obstacle(out: Path, names: Collection[str]) -> None:
    for name in names:
        folders = (out / parent for parent in Path(name).parents)
        obstacles = [folder for folder in folders if os.path.lexists(folder) and not folder.is_dir()]
        if obstacles or (out / name).is_dir():
            raise _not_ours(obstacles[0] if obstacles else out / name)


def _not_ours(path: Path) -> InputError:
    return InputError(
        f"Will not replace {path}: envkit did not write it.", remedy="Move it, or choose another --out."
    )


def render(
    locked: Locked, out: Path, cache: Cache, targets: Sequence[Cpu] | None = None, hosts: Sequence[Cpu] = CPUS
) -> list[str]:
    """Writes the build files for `targets`, by default all the stack's. Returns their paths under `out`.

    `hosts` are the CPUs that are expected to build them.
    """
    _require_room(out)
    with cache.in_use():
        files = _contents(locked, targets, cache)
        files |= carried_packages(locked.lock, hosts, Downloader.of(cache, locked))
        _require_no_obstacle(out, files)
        out.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".envkit-", dir=out) as scratch:
            for name, (data, executable) in files.items():
                (path := Path(scratch, name)).parent.mkdir(parents=True, exist_ok=True)
                if isinstance(data, Path):
                    shutil.copyfile(data, path)
                else:
                    path.write_bytes(data)
                path.chmod(0o755 if executable else 0o644)
            for name in files:
                (out / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.move(Path(scratch, name), out / name)
    for name in _left_over(out, files):
        (out / name).unlink()
        with contextlib.suppress(OSError):
            (out / name).parent.rmdir()
    return list(files)


def stale_files(
    locked: Locked, out: Path, cache: Cache, targets: Sequence[Cpu] | None = None
) -> dict[str, str]:
    """The paths under `out` that rendering would change, each `missing`, `changed` or `left over`."""
    stale = {}
    with cache.in_use():
        files = _contents(locked, targets, cache)
        for name, (data, executable) in files.items():
            wanted = sha256_file(data) if isinstance(data, Path) else hashlib.sha256(data).hexdigest()
            if not (out / name).is_file():
                stale[name] = "missing"
            elif name == addresses.FILE:
                continue  # It follows each machine's mirrors, and decides no content.
            elif sha256_file(out / name) != wanted or (executable and not os.access(out / name, os.X_OK)):
                stale[name] = "changed"
    # Like the addresses, the carried packages follow each machine's mirrors.
    left_over = (name for name in _left_over(out, files) if not name.startswith(CARRIED))
    return stale | dict.fromkeys(left_over, "left over")
