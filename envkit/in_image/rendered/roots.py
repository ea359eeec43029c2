"""Makes a root as the built-in builder does, but by moving files, since there is no cache to link to."""

import os
import shutil
import stat
import subprocess
import tempfile
import threading
from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from ..common import layout
from ..common.resources import usable_cores
from ..root import finish, gpu_trim
from ..root.additions import ADDED, Clash, Listing, review_additions
from ..root.archives import ArchiveError, reading
from ..root.unpack import Placement, unpack
from .download import fetch
from .plans import BUILDER, HOST, LAYERS, Part, RootPlan, StepError, setting, target, tools

_CONNECTIONS = 8


def tool(path: str) -> list[str]:
    """The words that start a program of the tools' root, through its own loader and C library."""
    libraries = tools() / f"usr/lib/{HOST}-linux-gnu"
    loader = next(libraries.glob("ld-linux-*"))
    return [str(loader), "--inhibit-cache", "--library-path", str(libraries), f"{tools()}{path}"]


def entries(root: Path, prefix: str = "") -> Iterator[tuple[str, bool]]:
    """Each path, and whether it is a folder. A folder comes before what it holds."""
    with os.scandir(root / prefix) as children:
        found = sorted((prefix + child.name, child.is_dir(follow_symlinks=False)) for child in children)
    for path, is_folder in found:
        yield path, is_folder
        if is_folder:
            yield from entries(root, f"{path}/")


def merge(tree: Path, root: Path, skip: Collection[str] = ()) -> None:
    """Moves what `tree` holds into `root`, over what is there."""
    for name in os.listdir(tree):
        source, present = tree / name, root / name
        if str(present) in skip:
            continue
        if present.is_dir() and not present.is_symlink():
            if source.is_dir() and not source.is_symlink():
                merge(source, present, skip)
                shutil.copymode(source, present)
                continue
            shutil.rmtree(present)
        present.unlink(missing_ok=True)
        source.rename(present)


def _write_bytecode(tree: Path) -> None:
    if next(tree.rglob("*.py"), None):
        python = tool(f"{layout.HOST_PYTHON_PREFIX}/bin/python3")
        command = [*python, "-S", "-B", "-P", str(BUILDER / "inside/root/bytecode.py"), str(tree)]
        subprocess.run(command, env={"PYTHONHASHSEED": "0", "PYTHONUTF8": "1"}, check=True)


def _compiled(name: str) -> Path:
    """The wheel or the program's tar that an earlier step built."""
    wheels = list(Path(setting("WHEELS", "/wheels"), name).glob("*"))
    if len(wheels) != 1:
        raise StepError(f"Building {name} gave {len(wheels)} wheels, not one.")
    return wheels[0]


def _check_additions(parts: Sequence[Part], trees: Path, spec: finish.Finish) -> None:
    def listing(number: int) -> Iterator[tuple[str, str]]:
        tree = trees / str(number)
        for path, is_folder in entries(tree):
            yield path, "dir" if is_folder else "link" if (tree / path).is_symlink() else "file"

    if any(part["placement"][0] in ADDED for part in parts):
        listings = (Listing(it["name"], it["placement"][0], listing(at)) for at, it in enumerate(parts))
        try:
            for warning in review_additions(listings, spec):
                print(f"warning: {warning}")
        except Clash as clash:
            raise StepError(str(clash)) from None


def unpack_parts(
    parts: Sequence[Part], plans: Path, root: Path, plan: RootPlan | None = None
) -> dict[str, str]:
    """Lays the parts in their order, and returns the layer of each path. `plan` is the whole root's."""
    root.mkdir(parents=True, exist_ok=True)
    cores = threading.Semaphore(usable_cores())
    layers: dict[str, str] = {}
    trimmed: dict[str, list[gpu_trim.Change]] = {}
    with tempfile.TemporaryDirectory(dir=root.parent) as scratch:

        def make_tree(number: int) -> None:
            part, tree = parts[number], Path(scratch, str(number))
            file = part["file"]
            archive = fetch(file, plans, Path(scratch)) if file else _compiled(part["name"])
            with cores:
                try:
                    with reading():
                        unpack(Placement(*part["placement"]), archive, tree)
                except ArchiveError as error:
                    raise StepError(f"Cannot unpack {part['name']}: {error}.") from None
                if part["bytecode"]:
                    _write_bytecode(tree)
                if "trim" in part:
                    trimmed[part["name"]] = gpu_trim.trim_tree(tree, part["trim"])

        sizes = [part["file"]["size"] if part["file"] else 0 for part in parts]
        with ThreadPoolExecutor(_CONNECTIONS) as pool:
            list(pool.map(make_tree, sorted(range(len(parts)), key=sizes.__getitem__, reverse=True)))
        if plan:
            _check_additions(parts, Path(scratch), plan["finish"])
        for number, part in enumerate(parts):
            layers |= {path: part["layer"] for path, _ in entries(Path(scratch, str(number)))}
            merge(Path(scratch, str(number)), root)
    if plan and plan.get("trimmed"):
        gpu_trim.write_report(root, trimmed)
    print(f"Verified and unpacked {len(parts)} packages")
    return layers


def normalise(root: Path) -> None:
    """Modes and times that no umask or clock decides. Bytecode is valid only for this time."""
    for path, is_folder in entries(root):
        mode = os.lstat(root / path).st_mode
        if is_folder:
            os.chmod(root / path, 0o1777 if mode & stat.S_ISVTX else 0o755)
        elif stat.S_ISREG(mode):
            os.chmod(root / path, 0o755 if mode & stat.S_IXUSR else 0o644)
        os.utime(root / path, (layout.EPOCH, layout.EPOCH), follow_symlinks=False)


def make_root(plan: RootPlan, plans: Path, root: Path, *, loader_cache: bool) -> dict[str, list[str]]:
    """Returns the paths of each layer. A folder that holds something is listed through what it holds."""
    owners = unpack_parts(plan["parts"], plans, root, plan)
    for path in finish.finish(root, plan["finish"]).written:
        owners.pop(path, None)
    if loader_cache:
        emulator = [] if target() == HOST else [f"{tools()}/usr/bin/qemu-{target()}-static"]
        subprocess.run([*emulator, *finish.ldconfig_arguments(root)], env={}, check=True)
        (root / finish.LDCONFIG_LEFTOVER).unlink(missing_ok=True)
    normalise(root)
    layers: dict[str, list[str]] = {name: [] for name in LAYERS}
    for path, is_folder in entries(root):
        if not (is_folder and os.listdir(root / path)):
            layers[owners.get(path, LAYERS[-1])].append(path)
    return layers


def split(root: Path, layers: dict[str, list[str]], out: Path) -> None:
    """Moves each layer's files to a folder of its name."""
    for name, paths in layers.items():
        (out / name).mkdir()
        for path in paths:
            (out / name / path).parent.mkdir(parents=True, exist_ok=True)
            (root / path).rename(out / name / path)
        normalise(out / name)


def become_root(root: Path) -> None:
    """Moves `root` to `/`, around whatever the engine has mounted there."""
    mounted = {line.split()[4] for line in Path("/proc/self/mountinfo").read_text().splitlines()}
    merge(root, Path("/"), mounted)
    shutil.rmtree(root)
