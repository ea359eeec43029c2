"""The step of a build that `trim-gpu-code` turns on."""

from collections.abc import Sequence
from typing import NamedTuple

from envkit.formats.tree import Tree
from envkit.in_image.root.gpu_trim import Change
from envkit.model.lock import Lock
from envkit.plan import Part
from envkit.plan.trimming import gpus_to_keep
from envkit.store.cache import Cache
from envkit.store.trimmed_trees import trimmed_tree
from envkit.support import parallel, progress
from envkit.support.streams import MAX_STREAMS


class Trimmed(NamedTuple):
    trees: list[Tree]
    changes: dict[str, list[Change]]
    """By package. Those that did not change are left out."""


def trim(lock: Lock, parts: Sequence[Part], trees: Sequence[Tree], cache: Cache) -> Trimmed:
    """`trees` has the tree of each of `parts`, and so has the result."""
    if not lock.stack.trim_gpu_code:
        return Trimmed(list(trees), {})

    def trim_part(pair: tuple[Part, Tree]) -> tuple[Tree, list[Change]]:
        part, tree = pair
        gpus = gpus_to_keep(lock, part)
        return trimmed_tree(tree, gpus, cache) if gpus else (tree, [])

    with progress.step("Trimming GPU code"):
        results = parallel.each(trim_part, zip(parts, trees, strict=True), MAX_STREAMS)
    return Trimmed([tree for tree, _ in results], {tree.name: files for tree, files in results if files})
