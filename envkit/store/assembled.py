"""What a plan was last assembled into, so that a build with nothing to do looks at no file of the image."""

import contextlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from envkit.formats.tree import Tree
from envkit.model.image_info import ImageInfo
from envkit.store import kinds
from envkit.store.cache import Cache
from envkit.support.files import sha256_json, write_text

FORMAT = 1


def remember(key: str, trees: Sequence[Tree], wheels: Mapping[str, Path], cache: Cache) -> None:
    record = {
        "trees": [[tree.name, tree.layer, tree.key] for tree in trees],
        "wheels": {name: str(path.relative_to(cache.root)) for name, path in wheels.items()},
    }
    if not cache.read_only:
        write_text(
            cache.path(kinds.ASSEMBLED) / key, json.dumps([sha256_json([FORMAT, key, record]), record])
        )


def recall(key: str, cache: Cache) -> tuple[tuple[Tree, ...], dict[str, Path]] | None:
    """The trees and the compiled wheels. Nothing, if the record is damaged or one of them is gone."""
    path = cache.path(kinds.ASSEMBLED) / key
    with contextlib.suppress(OSError, ValueError, TypeError):
        checksum, record = json.loads(path.read_bytes())
        if checksum != sha256_json([FORMAT, key, record]):
            return None
        trees = tuple(Tree(name, layer, cache.path(kinds.TREES) / at) for name, layer, at in record["trees"])
        wheels = {name: cache.root / at for name, at in record["wheels"].items()}
        if all(it.exists() for it in (*(tree.folder for tree in trees), *wheels.values())):
            for entry in (path, *(tree.folder for tree in trees), *(it.parent for it in wheels.values())):
                cache.touch(entry)
            return trees, wheels
    return None


@dataclass(frozen=True)
class Assembled:
    """An image before packing."""

    info: ImageInfo
    trees: tuple[Tree, ...]
