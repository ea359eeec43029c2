"""Trees without the code for other GPUs. Each links to the files of its original that did not change."""

import json
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from envkit.formats.tree import Tree, discard_damaged, is_intact, seal, tree_entries
from envkit.in_image.root import gpu_trim
from envkit.in_image.root.gpu_trim import Change
from envkit.plan import revisions
from envkit.store import kinds
from envkit.store.cache import Cache
from envkit.support.files import holds_json, link_or_copy, sha256_json

_CHANGES = "changes.json"


def _is_sound(folder: Path) -> bool:
    return is_intact(Tree("", "", folder))


def _require_true_copy(original: Tree, trimmed: Tree, changes: Sequence[Change]) -> None:
    """Otherwise damage to the original would be sealed into the new tree as if it were right."""
    found = {entry.path: entry.content for entry in trimmed.entries()}
    found |= {change["path"][1:]: change["original_sha256"] for change in changes}
    for entry in tree_entries(original):
        if found.get(entry.path) != entry.content and not entry.path.endswith(".dist-info/RECORD"):
            raise discard_damaged(original, f"/{entry.path} has changed")


def trimmed_tree(tree: Tree, gpus: Sequence[str], cache: Cache) -> tuple[Tree, list[Change]]:
    """The tree itself, if it holds nothing to remove."""
    key = sha256_json(["trimmed", revisions.ROOT, tree.key, sorted(gpus)])

    def make(staged: Path) -> None:
        shutil.copytree(tree.root, staged / "root", symlinks=True, copy_function=link_or_copy)
        changes = gpu_trim.trim_tree(staged / "root", gpus)
        seal(staged)
        _require_true_copy(tree, Tree("", "", staged), changes)
        (staged / _CHANGES).write_text(json.dumps(changes))

    def list_libraries(staged: Path) -> None:
        staged.write_text(json.dumps(list(gpu_trim.libraries_to_trim(tree.root, gpus))))

    if not json.loads(cache.entry(kinds.TRIMMED_FILES, key, list_libraries, holds_json).read_bytes()):
        return tree, []
    folder = cache.entry(kinds.TREES, key, make, lambda it: _is_sound(it) and holds_json(it / _CHANGES))
    return replace(tree, folder=folder), json.loads((folder / _CHANGES).read_bytes())


def report_tree(changes: Mapping[str, Sequence[Change]], cache: Cache) -> Tree:
    """Holds the one file that tells an image's readers what was changed."""

    def make(staged: Path) -> None:
        gpu_trim.write_report(staged / "root", changes)
        seal(staged)

    key = sha256_json(["trim-report", revisions.ROOT, changes])
    return Tree("envkit", "envkit", cache.entry(kinds.TREES, key, make, _is_sound))
