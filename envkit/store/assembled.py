"""What a plan was last assembled into, so that a build with nothing to do looks at no file of the image."""

import contextlib
import json
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from envkit.formats.tree import Tree
from envkit.model.image_info import ImageInfo
from envkit.plan import Plan, revisions
from envkit.store import kinds
from envkit.store.cache import Cache
from envkit.store.roots import root_key
from envkit.support.files import DAY, sha256_json, write_text

FORMAT = 1


def image_key(plan: Plan, foreign: bool) -> str:
    """All that decides an image's files. The lock is among those that finishing writes.

    What is built from someone else's lock is kept apart, as its trees are.
    """
    parts = [(part.layer, part.placement, part.bytecode) for part in plan.image]
    return sha256_json([parts, foreign, [job.key for job in plan.builds], plan.root.finish, revisions.ROOT])


def remember(key: str, trees: Sequence[Tree], wheels: Mapping[str, Path], cache: Cache) -> None:
    record = {
        "trees": [[tree.name, tree.layer, tree.key] for tree in trees],
        "wheels": {name: str(path.relative_to(cache.root)) for name, path in wheels.items()},
    }
    if not cache.read_only:
        write_text(
            cache.folder(kinds.ASSEMBLED) / key, json.dumps([sha256_json([FORMAT, key, record]), record])
        )


class Recalled(NamedTuple):
    trees: tuple[Tree, ...]
    """This node may have none of them."""
    wheels: dict[str, Path]


def recall(key: str, cache: Cache) -> Recalled | None:
    """Nothing, if the record is damaged or a compiled wheel is gone."""
    cache.touch(path := cache.path(kinds.ASSEMBLED) / key)
    with contextlib.suppress(OSError, ValueError, TypeError):
        checksum, record = json.loads(path.read_bytes())
        if checksum == sha256_json([FORMAT, key, record]):
            folder = cache.path(kinds.TREES)
            trees = tuple(Tree(name, layer, folder / at) for name, layer, at in record["trees"])
            wheels = {name: cache.root / at for name, at in record["wheels"].items()}
            if all(cache.touch(wheel.parent) and wheel.exists() for wheel in wheels.values()):
                return Recalled(trees, wheels)
    return None


def keep_trees(trees: Sequence[Tree], cache: Cache) -> None:
    """A stack that is only run keeps its packages for the next change. They are dated once a day."""
    with contextlib.suppress(OSError):
        if time.time() - trees[-1].folder.stat().st_mtime > DAY:
            for tree in trees:
                cache.touch(tree.folder)


def is_audited(trees: Sequence[Tree], cache: Cache) -> bool:
    return cache.touch(cache.path(kinds.AUDITED) / root_key(trees))


@dataclass(frozen=True)
class Assembled:
    """An image before packing."""

    info: ImageInfo
    trees: tuple[Tree, ...]
