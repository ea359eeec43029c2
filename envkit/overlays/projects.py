"""Installing a project editable: its wheel is laid over the image, less the files that its checkout has."""

import contextlib
import filecmp
import logging
import os
import re
import zipfile
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

from envkit.builder.builder import Builder
from envkit.images.projects import project_folder, with_content
from envkit.in_image.common import layout
from envkit.overlays.build_inputs import build_inputs
from envkit.overlays.editable import compiled_tree
from envkit.plan.compiles import Compile, plan_compiles
from envkit.store.overlays import Overlay, link_files, overlay_entry
from envkit.support import shipped
from envkit.support.files import sha256_file
from envkit.support.project_files import project_files

log = logging.getLogger(__name__)

_HOOK = shipped.INSIDE / "running/project_hook.py"
_MODULE = re.compile(r"((?:\w+/)*\w+?)(?:/__init__)?(?:\.py|(?:\.abi3|\.cpython-[\w-]+)?\.so)")
_COPIES = "ENVKIT_PROJECT_COPIES"
"""Set for a project that would not work from its checkout. It is installed whole after each edit."""


def editable_projects(builder: Builder) -> Iterator[Overlay]:
    for job in plan_compiles(builder.lock, builder.cpu, builder.plan.host):
        if job.source.is_left_out:
            yield _overlay(builder, job)


def _overlay(builder: Builder, job: Compile) -> Overlay:
    folder = project_folder(job.source, builder.locked.path)
    files = [path for path in project_files(folder) if path.is_file()]

    def fill(root: Path) -> Mapping[str, str]:
        return _install(builder, job, files, root)

    read = build_inputs(folder, files, compiles=job.source.toolchain != "none")
    inputs = ["project", job.key, builder.lock.stack.python, str(folder), sha256_file(_HOOK), read]
    overlay = overlay_entry(inputs, fill, builder.cache, replaces=True)
    if _COPIES not in overlay.env:
        return overlay
    everything = {str(path): sha256_file(path) for path in files}
    return overlay_entry([inputs, everything], fill, builder.cache, replaces=True)


def _install(builder: Builder, job: Compile, files: list[Path], root: Path) -> dict[str, str]:
    locked = with_content(builder, [job.name, *job.source.needs])
    link_files(compiled_tree(Builder(locked, builder.cpu, builder.cache), job.name), root, bool)
    site = root / layout.site_packages(builder.lock.stack.python)[1:]
    names = [str(path.relative_to(site)) for path in site.rglob("*") if path.is_file()]
    return {} if _redirect(site, job.name, names, files) else {_COPIES: job.name}


def editable_in_venv(builder: Builder, venv: Path) -> None:
    """Turns the projects that were installed there into editable ones."""
    site = venv / Path(layout.site_packages(builder.lock.stack.python)).relative_to(layout.VENV)
    for source in builder.lock.sources_for(builder.cpu):
        if source.is_project and builder.locked.checkouts:
            with zipfile.ZipFile(builder.wheels()[source.name]) as wheel:
                names = [name for name in wheel.namelist() if (site / name).is_file()]
            files = [it for it in project_files(project_folder(source, builder.locked.path)) if it.is_file()]
            if not _redirect(site, source.name, names, files):
                log.warning(
                    "%s is installed as a copy, since it would not work from its folder.", source.name
                )


def _redirect(site: Path, project: str, names: Collection[str], files: Collection[Path]) -> bool:
    """Replaces the installed files that the checkout has by a path to it. False if that would not work."""
    installed, known = {name: site / name for name in names}, set(files)
    folders, moved = _import_folders(installed, files)
    own = {name for name in installed if any(it / name in known for it in folders)}
    packages = {name.partition("/")[0] for name in own}
    added = (name for name in installed.keys() - own if name.partition("/")[0] in packages)
    if moved or not folders or any(_is_found_by_path(name, installed[name]) for name in added):
        return False
    for name in own:
        installed[name].unlink()
        with contextlib.suppress(OSError):
            os.removedirs(installed[name].parent)
    # `check` reads this, since Python lists only those files of a distribution that are in place.
    metadata = next(path for name, path in installed.items() if re.fullmatch(r"[^/]+-info/METADATA", name))
    metadata.with_name("EDITABLE").write_text("".join(f"{it}\n" for it in sorted(own) if it.endswith(".py")))
    modules = filter(None, map(_MODULE.fullmatch, sorted(installed.keys() - own)))
    built = {found[1].replace("/", "."): found[0] for found in modules}
    hook = f"_envkit_project_{project.replace('-', '_')}"
    (site / f"{hook}.py").write_text(f"{_HOOK.read_text()}\n\nstart({built!a})\n")
    (site / f"{hook}.pth").write_bytes(b"\n".join([*map(bytes, folders), f"import {hook}\n".encode()]))
    return True


def _is_found_by_path(name: str, file: Path) -> bool:
    """Such as a library for `torch.ops.load_library`, which code looks for beside its own `__file__`."""
    if name.endswith(".so"):
        return b"PyInit_" not in file.read_bytes()
    return not name.endswith((".py", ".pyi", "/py.typed"))


def _import_folders(installed: Mapping[str, Path], files: Collection[Path]) -> tuple[list[Path], bool]:
    """The folders that hold the wheel's modules under the same names, and whether any lies elsewhere."""
    by_name: dict[str, list[Path]] = {}
    for path in files:
        by_name.setdefault(path.name, []).append(path)
    choices, moved = [], False
    for name, file in installed.items():
        if name.endswith(".py"):
            same = [it for it in by_name.get(file.name, ()) if filecmp.cmp(it, file, shallow=False)]
            if fitting := [it.parents[name.count("/")] for it in same if str(it).endswith(f"/{name}")]:
                choices.append(fitting)
            elif same and file.stat().st_size:
                moved = True
    votes = Counter(folder for fitting in choices for folder in fitting)
    return sorted({max(fitting, key=lambda it: (votes[it], -len(it.parts))) for fitting in choices}), moved
