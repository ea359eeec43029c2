"""Unpacks each package once, with its bytecode, into a tree in the cache."""

import contextlib
import logging
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from envkit.formats.oci_layers import apply_layers
from envkit.formats.tree import Tree, is_intact, seal
from envkit.in_image.root import unpack
from envkit.in_image.root.archives import ArchiveError, reading
from envkit.model.lock import File
from envkit.plan import Part, revisions
from envkit.store import kinds
from envkit.store.downloads import CONNECTIONS, Downloader
from envkit.store.restored_trees import restore
from envkit.support import parallel, progress
from envkit.support.errors import BuildError
from envkit.support.files import sha256_file, sha256_json
from envkit.support.streams import file_chunks

log = logging.getLogger(__name__)


def base_tree(layers: Sequence[File], downloader: Downloader) -> Tree:
    """The user's base image, with its layers applied."""

    def make(staged: Path) -> None:
        downloader.fetch_all(layers)
        with progress.step("Unpacking the base image"):
            apply_layers(
                (file_chunks(downloader.fetch(layer)) for layer in layers), staged / "root", "The base image"
            )
            seal(staged)

    key = sha256_json(["base", [layer.sha256 for layer in layers]])
    return Tree(
        "base", "base", downloader.cache.entry(kinds.TREES, key, make, lambda f: is_intact(Tree("", "", f)))
    )


class Trees:
    def __init__(
        self, downloader: Downloader, python: str, write_bytecode: Callable[[Path, str], None]
    ) -> None:
        """`write_bytecode` takes a package's folder and name. `python` stands for it in keys."""
        self._downloader, self._python, self._write_bytecode = downloader, python, write_bytecode
        self._cores = threading.Semaphore(parallel.usable_cores())
        self._checked: set[str] = set()
        self.unpacked = 0

    def key(self, part: Part, sha256: str) -> str:
        return sha256_json([revisions.ROOT, sha256, part.placement, part.bytecode and self._python])

    def has(self, part: Part) -> bool:
        trees = self._downloader.cache.path(kinds.TREES)
        return bool(part.package and (trees / self.key(part, part.package.sha256)).exists())

    def get(self, part: Part, wheel: Path | None = None) -> Tree:
        """`wheel` is the compiled one, for a part that has no package."""
        if part.layers:
            return base_tree(part.layers, self._downloader)

        def archive() -> Path:
            path = self._downloader.fetch(part.package) if part.package else wheel
            assert path
            return path

        def make(staged: Path) -> None:
            with self._cores:
                is_restored = restore(tree, staged / "root", cache)
            if not is_restored:
                file = archive()
                with self._cores, _unpacking(part):
                    unpack.unpack(part.placement, file, staged / "root")
                if part.bytecode:
                    self._write_bytecode(staged / "root", part.name)
            with self._cores:
                seal(staged)
            self.unpacked += 1

        def sound(folder: Path) -> bool:
            return folder.name in self._checked or is_intact(Tree(part.name, part.layer, folder))

        key = self.key(part, sha256_file(wheel) if wheel else part.package.sha256 if part.package else "")
        cache = self._downloader.cache
        tree = Tree(part.name, part.layer, cache.path(kinds.TREES) / key)
        cache.entry(kinds.TREES, key, make, sound)
        self._checked.add(key)
        return tree

    def get_all(
        self,
        parts: Sequence[Part],
        wheels: Mapping[str, Path],
        title: str = "Unpacking",
        summary: bool = False,
    ) -> list[Tree]:
        """Downloads overlap with unpacking, and the largest packages start first."""

        def size(part: Part) -> int:
            return part.package.size if part.package else 1

        def get(part: Part) -> Tree:
            tree = self.get(part, None if part.package else wheels[part.name])
            step.done += size(part)
            return tree

        by_size = sorted(set(parts), key=size, reverse=True)
        with progress.step(title, sum(map(size, by_size))) as step:
            trees = dict(
                zip(by_size, parallel.each(get, by_size, CONNECTIONS + parallel.usable_cores()), strict=True)
            )
            if summary and self.unpacked:
                step.summary = f"Fetched and unpacked {len(parts)} packages"
        return [trees[part] for part in parts]


@contextlib.contextmanager
def _unpacking(part: Part) -> Iterator[None]:
    try:
        with reading():
            yield
    except ArchiveError as error:
        raise BuildError(f"Cannot unpack {part.name} {part.version}: {error}.") from None
