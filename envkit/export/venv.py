"""`envkit env`: a stack as an ordinary virtual environment, which carries its own Python."""

import contextlib
import logging
import os
import platform
import re
import shlex
import shutil
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import uv
from packaging.version import Version

from envkit.export.installable import Wheel, list_wheels, require_own_packages
from envkit.in_image.common import layout
from envkit.in_image.root.archives import ArchiveError, Destination
from envkit.in_image.root.finish import Finish
from envkit.in_image.root.unpack import unpack, unpack_conda
from envkit.model import cuda
from envkit.model.lock import Lock, Use
from envkit.model.platforms import Cpu, host_cpu
from envkit.plan import Part
from envkit.plan.image import image_info, plan_image
from envkit.plan.parts import add_nvcc, common_finish
from envkit.store.downloads import Downloader
from envkit.support import process, progress, shipped
from envkit.support.errors import BuildError, InputError
from envkit.support.files import link_or_copy, remove, replacing, sha256_json

log = logging.getLogger(__name__)

# These are read before Python could set them.
_TOO_EARLY = ("LD_", "PYTHON")
_INSTALLED = ("cuda", "etc", "include", "lib64", "man", "share")
"""Folders that an old environment may have and the new one lack."""


@dataclass(frozen=True)
class Environment:
    folder: Path
    python: Path
    packages: dict[str, str]
    needs: tuple[str, ...]
    """Debian packages that the recipes put into the image. Here the machine must have their like."""
    version: str = ""
    """Python's."""


def require_possible(lock: Lock, folder: Path, force: bool) -> None:
    """Refuses what is wrong before anything is compiled."""
    if (cpu := host_cpu()) not in lock.stack.platforms:
        raise InputError(
            f"This machine is {cpu}, and the stack is for {lock.stack.platforms[0]}.",
            remedy=f"Run this on such a machine, or add {cpu} to `platforms`.",
        )
    if re.search(r"""['"\\\n]""", str(folder)):
        raise InputError(
            f"Python cannot be installed at {folder}, since its own settings would quote that path.",
            remedy="Choose a path with no quote, backslash or line break.",
        )
    _require_free(folder, force)
    require_own_packages(lock, cpu)


def write_env(lock: Lock, folder: Path, compiled: Mapping[str, Path], downloader: Downloader) -> Environment:
    """For this machine's CPU. The environment holds its own path, so it cannot be moved afterwards."""
    cpu = host_cpu()
    info = image_info(lock, cpu)
    parts = plan_image(lock, info).parts if lock.keeps_compilers(cpu) else ()
    toolkit = [part for part in parts if part.placement.how == "toolkit"]
    python = lock.select(Use.python(cpu))
    downloads = [*python, *lock.select(Use.image(cpu), "wheel"), *(part.package for part in toolkit)]
    downloader.fetch_all(filter(None, downloads))
    _warn_of_old_glibc(lock, cpu)
    _warn_of_what_is_left_out(lock, cpu)
    recipes = [lock.recipes[name].runtime for name in sorted(lock.recipes.keys() & lock.python_versions(cpu))]

    with _staging(folder) as staged, progress.step("Installing") as step:
        site = Path(_relocated(layout.site_packages(lock.stack.python), staged))
        for package in python:
            unpack_conda(downloader.fetch(package), staged / "python", str(folder / "python"))
        _run(
            [staged / "python/bin/python3", "-IB", "-m", "venv", "--without-pip", staged],
            "Making the environment",
        )
        with downloader.cache.scratch("env") as scratch:
            wheels = list_wheels(lock, cpu, compiled, downloader, scratch)
            _install(wheels, staged, downloader, scratch)
        variables = {name: value for recipe in recipes for name, value in recipe.env.items()} | lock.stack.env
        if toolkit:
            _add_toolkit(toolkit, lock, staged, downloader)
            variables = {"CUDA_HOME": layout.CUDA_HOME, "CUDA_PATH": layout.CUDA_HOME} | variables
        _link_nvidia_wheels(site, staged)
        files = {path: _relocated(text, folder) for recipe in recipes for path, text in recipe.files.items()}
        files["_envkit_site.py"] = (shipped.INSIDE / "running/site_hook.py").read_text()
        files["envkit.pth"] = _startup_line(variables, folder, info.id, info.jit_caches)
        for path, text in files.items():
            Destination(site).write(path, text.encode(), executable=text.startswith("#!"))
        step.summary = f"Installed {len(wheels)} packages"
    needs = {name for recipe in recipes for name in recipe.system_packages}
    if lock.keeps_compilers(cpu):
        needs.add("g++")
    return Environment(
        folder, folder / "bin/python", lock.python_versions(cpu), tuple(sorted(needs)), lock.stack.python
    )


def _require_free(folder: Path, force: bool) -> None:
    if not folder.exists() or (folder.is_dir() and not any(folder.iterdir())):
        return
    if not (folder / "pyvenv.cfg").is_file():
        raise InputError(
            f"{folder} exists, and is no virtual environment.", remedy="Choose a new or empty folder."
        )
    if not force:
        raise InputError(f"{folder} is a virtual environment already.", remedy="Add --force to replace it.")


@contextlib.contextmanager
def _staging(folder: Path) -> Iterator[Path]:
    """Where to make the environment. An old one stays as it is until the new one is complete."""
    try:
        with _inside(folder) if folder.is_dir() and not any(folder.iterdir()) else _beside(folder) as staged:
            yield staged
    except ArchiveError as error:
        raise BuildError(f"Cannot unpack a package into {folder}: {error}.") from None


@contextlib.contextmanager
def _inside(empty: Path) -> Iterator[Path]:
    """It may be the working folder, a mount point, or lie where the user cannot write."""
    try:
        yield empty
    except BaseException:
        for path in empty.iterdir():
            remove(path)
        raise


@contextlib.contextmanager
def _beside(folder: Path) -> Iterator[Path]:
    with replacing(folder) as finished:
        # Scripts record their path in several kinds of quotes. This plain part can be taken out of them all.
        detour = f".envkit.{sha256_json(finished.name)[:8]}.partial"
        staged = folder.parent / detour / folder.name
        remove(staged.parent)
        try:
            staged.mkdir(parents=True)
            yield staged
            for path in (staged / "pyvenv.cfg", *staged.glob("bin/*"), *staged.glob("cuda/bin/nvcc")):
                _take_out(f"{detour}/", path)
            _keep_users_files(folder, staged)
            staged.rename(finished)
        finally:
            remove(staged.parent)


def _keep_users_files(old: Path, new: Path) -> None:
    """An environment may be a project's own folder, as `python -m venv .` makes it."""
    for path in old.iterdir() if old.exists() else ():
        if path.name in _INSTALLED or os.path.lexists(new / path.name):
            continue
        if path.is_symlink():
            (new / path.name).symlink_to(os.readlink(path))
        elif path.is_dir():
            shutil.copytree(path, new / path.name, symlinks=True, copy_function=link_or_copy)
        else:
            link_or_copy(path, new / path.name)


def _take_out(text: str, path: Path) -> None:
    if path.is_symlink():
        target = os.readlink(path).replace(text, "")
        path.unlink()
        path.symlink_to(target)
    elif path.is_file() and text.encode() in (content := path.read_bytes()):
        path.write_bytes(content.replace(text.encode(), b""))


def _run(argv: process.Argv, what: str) -> None:
    env = {name: value for name, value in os.environ.items() if not name.startswith(("UV_", "PYTHON"))}
    if (done := process.capture(argv, env=env)).returncode:
        raise BuildError(f"{what} failed:\n{done.stderr.strip()}")


def _install(wheels: list[Wheel], folder: Path, downloader: Downloader, scratch: Path) -> None:
    (links := scratch / "links").mkdir()
    for wheel in wheels:
        (links / wheel.filename).symlink_to(
            downloader.fetch(wheel.package) if wheel.package else str(wheel.path)
        )
    # By name: a path would be recorded as the package's origin, and `pip freeze` would show it.
    command: list[str | Path] = [uv.find_uv_bin(), "pip", "install", "--python", folder / "bin/python"]
    command += ["--no-deps", "--no-index", "--no-config", "--offline", "--cache-dir", scratch / "uv"]
    if wheels:
        pins = (f"{wheel.name}=={wheel.version}" for wheel in wheels)
        _run([*command, "--find-links", links, "--", *pins], "Installing the wheels")


def _relocated(text: str, folder: Path) -> str:
    places = {layout.CUDA_HOME: folder / "cuda", layout.PYTHON_PREFIX: folder / "python", layout.VENV: folder}
    # A whole path, which a flag such as -I may lead. /opt/venvs and /data/opt/venv are other paths.
    pattern = rf"(?<![\w./~$}}-])(-[A-Za-z]+|file://)?({'|'.join(places)})(?![\w.+-])"
    return re.sub(pattern, lambda found: (found[1] or "") + str(places[found[2]]), text)


def _add_toolkit(parts: list[Part], lock: Lock, folder: Path, downloader: Downloader) -> None:
    root = folder / "toolkit"
    for part in parts:
        assert part.package
        unpack(part.placement, downloader.fetch(part.package), root)
    finish = Finish(**{**common_finish(lock), "files": {}, "links": {}})
    add_nvcc(finish, shlex.quote(_relocated(layout.NVCC, folder)))
    for path, text in finish["files"].items():
        Destination(root).write(path[1:], text.encode(), executable=text.startswith("#!"))
    for path, target in finish["links"].items():
        Destination(root).place(path[1:]).symlink_to(target)
    (root / layout.CUDA_HOME[1:]).rename(folder / "cuda")
    remove(root)
    for name in ("nvcc", "cuobjdump"):
        if (folder / "cuda/bin" / name).exists():
            _link(folder / "cuda/bin" / name, folder / "bin" / name)


def _link(target: str | Path, path: str | Path) -> None:
    if not os.path.lexists(path):
        os.symlink(os.path.relpath(target, os.path.dirname(path)), path)


def _link_nvidia_wheels(site: Path, folder: Path) -> None:
    """One CUDA_HOME, as in the image.

    There the loader's cache finds these libraries. Here the interpreter's own search path does.
    """
    skipped = shutil.ignore_patterns("__init__.py", "__pycache__")
    include, lib = folder / "cuda/include", folder / "cuda/lib64"
    pairs = [(source, include) for source in sorted(site.glob("nvidia/*/include"))]
    pairs += [(source, lib) for source in sorted(site.glob("nvidia/*/lib"))]
    for source, target in (*pairs, (include / "cccl", include)):
        if source.is_dir():
            shutil.copytree(source, target, ignore=skipped, copy_function=_link, dirs_exist_ok=True)
    for library in sorted(lib.glob("*.so.*")):
        _link(library, lib / f"{library.name.partition('.so.')[0]}.so")
        _link(library, folder / "python/lib" / library.name)


def _startup_line(variables: dict[str, str], folder: Path, image_id: str, jit_caches: tuple[str, ...]) -> str:
    """Python runs it at each start, so it holds without `activate`. A variable that is set stays."""
    if early := [name for name in variables if name.startswith(_TOO_EARLY) or name == "PATH"]:
        log.warning("Set these yourself, since Python cannot: %s.", ", ".join(early))
    pairs = [(name, _relocated(value, folder)) for name, value in variables.items() if name not in early]
    settings = "".join(f"os.environ.setdefault({name!a}, {value!a}); " for name, value in pairs)
    return f"import os, _envkit_site; {settings}_envkit_site.start({dict.fromkeys(jit_caches, image_id)!a})\n"


def _warn_of_what_is_left_out(lock: Lock, cpu: Cpu) -> None:
    parts = {
        "conda-packages": lock.select(Use.conda(cpu)),
        "the forward-compatibility libraries": lock.select(Use.compat(cpu)),
        "[files]": lock.added_files,
        "[programs]": lock.programs,
        "[prepend-env]": lock.stack.prepend_env,
    }
    if used := [key for key, value in parts.items() if value]:
        log.warning("Only an image has these parts of the stack: %s.", ", ".join(used))


def _warn_of_old_glibc(lock: Lock, cpu: Cpu) -> None:
    suite, (_, found) = cuda.table().suites.get(lock.stack.debian), platform.libc_ver()
    if suite and found and lock.sources_for(cpu) and Version(found) < Version(suite.glibc):
        log.warning(
            "The extensions were built for glibc %s; this machine has %s. Check with `envkit audit`.",
            suite.glibc,
            found,
        )
