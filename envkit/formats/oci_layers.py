"""Reading OCI layers. They are stacked in memory, where no entry or link can reach the host's files."""

import gzip
import itertools
import os
import tarfile
import tempfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import zstandard

from envkit.formats.nodes import MAX_DEPTH, File, Folder, Link, Node, materialise
from envkit.in_image.root.archives import BoundedMember
from envkit.support.errors import InputError
from envkit.support.files import link_or_copy
from envkit.support.streams import as_file, read_chunks

WHITEOUT = ".wh."
OPAQUE = ".wh..wh..opq"
_MAX_LINKS = 40

Member = tuple[list[str], tarfile.TarInfo, Iterator[bytes]]
Stackable = tuple[list[str], tarfile.TarInfo, object]
"""An entry's path, its header, and for a file its `File.content`."""


def _refusal(origin: object, name: str, fault: str) -> InputError:
    return InputError(f"{origin} has a bad layer: {name[:200]!r} {fault}.", remedy="Build the image again.")


def _parts(name: str, origin: object) -> list[str]:
    parts = [part for part in name.split("/") if part not in ("", ".")]
    if ".." in parts:
        raise _refusal(origin, name, "leads out of its folder")
    if len(parts) > MAX_DEPTH or "\0" in name or any(len(os.fsencode(part)) > 255 for part in parts):
        raise _refusal(origin, name, f"is not a path of at most {MAX_DEPTH} valid names")
    return parts


def members(layer: Iterable[bytes], origin: object) -> Iterator[Member]:
    """Each entry's path, header and bytes. The layer is read to its end, where its source checks it."""
    raw = as_file(layer)
    magic = raw.peek(4)[:4]
    plain: Any = raw
    if magic.startswith(b"\x1f\x8b"):
        plain = gzip.GzipFile(fileobj=raw)
    elif magic == zstandard.FRAME_HEADER:
        plain = zstandard.ZstdDecompressor().stream_reader(raw, read_across_frames=True, closefd=False)
    faults = (tarfile.TarError, gzip.BadGzipFile, zlib.error, zstandard.ZstdError, EOFError)

    def damaged(error: Exception) -> InputError:
        # A wrong digest is the better explanation, and shows only at the end.
        for _ in read_chunks(raw):
            pass
        return InputError(f"{origin} has a layer that is not a tar archive: {error}.")

    def content(archive: tarfile.TarFile, member: tarfile.TarInfo) -> Iterator[bytes]:
        try:
            if stream := archive.extractfile(member):
                yield from read_chunks(stream)
        except faults as error:
            raise damaged(error) from None

    try:
        with tarfile.open(
            fileobj=plain, mode="r|", bufsize=1 << 16, encoding="utf-8", tarinfo=BoundedMember
        ) as archive:
            while member := archive.next():
                yield _parts(member.name, origin), member, content(archive, member)
                vars(archive)["members"].clear()  # tarfile would keep every header
    except faults as error:
        raise damaged(error) from None
    for _ in read_chunks(raw):
        pass


class _Stacker:
    def __init__(self, origin: object) -> None:
        self.root, self.origin = Folder(), origin
        self.fresh: set[tuple[Folder, str]] = set()
        """What the current layer has written. Its whiteouts hide only what lower layers wrote."""

    def folder(self, parts: list[str], *, create: bool) -> Folder | None:
        """Follows links as the image itself would see them."""
        trail, rest, links = [self.root], parts[::-1], 0
        while rest:
            name = rest.pop()
            if name in ("", ".", ".."):
                if name == ".." and len(trail) > 1:
                    trail.pop()
                continue
            node = trail[-1].children.get(name)
            if isinstance(node, Link):
                links += 1
                rest += node.target.split("/")[::-1]
                trail = trail[:1] if node.target.startswith("/") else trail
            elif create:
                self.fresh.add((trail[-1], name))
                if not isinstance(node, Folder):
                    node = trail[-1].children[name] = Folder()
                trail.append(node)
            elif isinstance(node, Folder):
                trail.append(node)
            else:
                return None
            if links > _MAX_LINKS or len(trail) > MAX_DEPTH or len(os.fsencode(name)) > 255:
                raise _refusal(self.origin, "/".join(parts), "is behind links that loop or lead too far")
        return trail[-1]

    def hide(self, folder: Folder, names: Iterable[str]) -> None:
        for name in list(names):
            if (folder, name) not in self.fresh:
                folder.children.pop(name, None)
            elif isinstance(child := folder.children.get(name), Folder):
                self.hide(child, child.children)

    def node(self, member: tarfile.TarInfo, content: object) -> Node | None:
        mode, mtime = member.mode & 0o1777, int(min(member.mtime, 0xFFFFFFFF)) if member.mtime > 0 else 0
        if member.isdir():
            return Folder(mode | 0o700, mtime)
        if member.issym():
            if not 0 < len(os.fsencode(member.linkname)) < 4096 or "\0" in member.linkname:
                raise _refusal(self.origin, member.name, "is a link with no valid target")
            return Link(member.linkname, mtime=mtime)
        if member.islnk():
            *parents, name = _parts(member.linkname, self.origin) or [""]
            folder = self.folder(parents, create=False)
            if folder is None or not isinstance(same := folder.children.get(name), File | Link):
                raise _refusal(self.origin, member.name, "is a hard link to a file that the image lacks")
            return same
        # Devices and pipes are left out: only root could create them, and engines bring their own.
        return File(mode | 0o400, member.size, content, mtime) if member.isreg() else None


def stack(
    layers: Iterable[Iterable[bytes]], store: Callable[[Iterable[bytes], int], object], origin: object
) -> Folder:
    """The file system that `layers` make, lowest first. `store` takes each file's bytes and size."""
    return stack_entries((stored(layer, store, origin) for layer in layers), origin)


def stored(
    layer: Iterable[bytes], store: Callable[[Iterable[bytes], int], object], origin: object
) -> Iterator[Stackable]:
    for parts, member, content in members(layer, origin):
        yield parts, member, store(content, member.size) if member.isreg() else None


def stack_entries(layers: Iterable[Iterable[Stackable]], origin: object) -> Folder:
    stacker = _Stacker(origin)
    for layer in layers:
        stacker.fresh.clear()
        for parts, member, content in layer:
            if not parts:
                continue
            name = parts[-1]
            if (folder := stacker.folder(parts[:-1], create=not name.startswith(WHITEOUT))) is None:
                continue
            if name.startswith(WHITEOUT):
                stacker.hide(folder, folder.children if name == OPAQUE else [name.removeprefix(WHITEOUT)])
            elif node := stacker.node(member, content):
                folder.put(name, node)
                stacker.fresh.add((folder, name))
    return stacker.root


def apply_layers(layers: Iterable[Iterable[bytes]], folder: Path, origin: object = "The image") -> None:
    """Unpacks all of an image's layers, lowest first, into an empty or absent folder."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".layers.", suffix=".partial", dir=folder.parent) as spool:
        numbers = itertools.count()

        def store(chunks: Iterable[bytes], _: int) -> str:
            with open(path := f"{spool}/{next(numbers)}", "wb") as out:
                out.writelines(chunks)
            return path

        def fill(files: list[tuple[str, File]]) -> None:
            for path, file in files:
                link_or_copy(file.content, path)

        materialise(stack(layers, store, origin), folder, fill)


def find_file(layers: Sequence[Iterable[bytes]], inside: str, limit: int, origin: object) -> bytes | None:
    """One regular file, read from the highest layer that has it. Lower layers stay unread."""
    wanted = _parts(inside, origin)
    prefixes = [(wanted[:depth], wanted[depth]) for depth in range(len(wanted))]
    hiding = [[*parent, marker] for parent, name in prefixes for marker in (WHITEOUT + name, OPAQUE)]
    for layer in reversed(layers):
        found, hidden = None, False
        for parts, member, content in members(layer, origin):
            if parts == wanted and member.isreg():
                if member.size > limit:
                    raise _refusal(origin, inside, f"is larger than the limit of {limit} bytes")
                found = b"".join(content)
            elif parts in hiding or (parts == wanted[: len(parts)] and not member.isdir()):
                hidden = True
        if found is not None or hidden:
            return found
    return None
