"""Files that a run lays over an image, kept in the cache."""

import json
import os
import shutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from envkit.formats.tree import Tree, is_intact, seal
from envkit.store import kinds
from envkit.store.cache import Cache
from envkit.store.places import require_programs_run
from envkit.support.files import holds_json, link_or_copy, sha256_json
from envkit.support.mounts import is_noexec

FORMAT = 1


@dataclass(frozen=True)
class Overlay:
    root: Path
    """It has the image's layout."""
    env: Mapping[str, str]
    replaces: bool
    """Whether its files win over the image's own."""


def overlay_entry(
    inputs: object, fill: Callable[[Path], Mapping[str, str]], cache: Cache, *, replaces: bool
) -> Overlay:
    """On a miss, `fill` puts the files into the empty folder that it is given, and returns the variables."""

    def make(staged: Path) -> None:
        (staged / "root").mkdir(parents=True)
        (staged / "env.json").write_text(json.dumps(fill(staged / "root")))
        seal(staged)

    def sound(folder: Path) -> bool:
        return is_intact(Tree("", "", folder)) and holds_json(folder / "env.json")

    folder = cache.entry(kinds.OVERLAYS, sha256_json([FORMAT, inputs]), make, sound)
    if is_noexec(folder) and next(folder.rglob("*.so*"), None):
        require_programs_run(folder, "ENVKIT_CACHE_DIR")
    return Overlay(folder / "root", json.loads((folder / "env.json").read_bytes()), replaces)


def link_files(tree: Tree, root: Path, wanted: Callable[[str], object]) -> None:
    """Puts those of the tree's files and links whose paths are `wanted` under `root`."""
    for entry in tree.entries():
        if entry.kind != "dir" and wanted(entry.path):
            target = root / entry.path
            if not target.parent.resolve().is_relative_to(root.resolve()):
                continue  # An earlier package has a link there that leads out of the folder.
            target.parent.mkdir(parents=True, exist_ok=True)
            if target.is_dir() and not target.is_symlink():
                shutil.rmtree(target)
            target.unlink(missing_ok=True)
            if entry.kind == "link":
                os.symlink(entry.content, target)
            else:
                link_or_copy(tree.root / entry.path, target)
