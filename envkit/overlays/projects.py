"""Installing a project editable: its wheel is laid over the image, less the files that its checkout has."""

import filecmp
import re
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
        return _install(builder, job, folder, files, root)

    read = build_inputs(folder, files, compiles=job.source.toolchain != "none")
    inputs = ["project", job.key, builder.lock.stack.python, str(folder), sha256_file(_HOOK), read]
    overlay = overlay_entry(inputs, fill, builder.cache, replaces=True)
    if _COPIES not in overlay.env:
        return overlay
    everything = {str(path): sha256_file(path) for path in files}
    return overlay_entry([inputs, everything], fill, builder.cache, replaces=True)


def _install(builder: Builder, job: Compile, folder: Path, files: list[Path], root: Path) -> dict[str, str]:
    locked = with_content(builder, [job.name, *job.source.needs])
    tree = compiled_tree(Builder(locked, builder.cpu, builder.cache), job.name)
    site = layout.site_packages(builder.lock.stack.python)[1:]
    installed = {
        entry.path.removeprefix(f"{site}/"): tree.root / entry.path
        for entry in tree.entries()
        if entry.kind == "file" and entry.path.startswith(f"{site}/")
    }
    folders, moved = _import_folders(installed, files)
    known = set(files)
    own = {name for name in installed if any(it / name in known for it in folders)}
    packages = {name.partition("/")[0] for name in own}
    added = (name for name in installed.keys() - own if name.partition("/")[0] in packages)
    if moved or not folders or any(_is_found_by_path(name, installed[name]) for name in added):
        link_files(tree, root, bool)
        return {_COPIES: job.name}
    link_files(tree, root, lambda path: path.removeprefix(f"{site}/") not in own)
    modules = filter(None, map(_MODULE.fullmatch, sorted(installed.keys() - own)))
    built = {found[1].replace("/", "."): found[0] for found in modules}
    hook = f"_envkit_project_{job.name.replace('-', '_')}"
    (root / site / f"{hook}.py").write_text(
        f"{_HOOK.read_text()}\n\nstart({[*map(str, folders)]!a}, {built!a})\n"
    )
    (root / site / f"{hook}.pth").write_text(f"import {hook}\n")
    return {}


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
