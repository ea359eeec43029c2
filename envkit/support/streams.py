"""Moving gigabytes in bounded memory: reading trees, compressing on all cores, and hashing on the way."""

import collections
import contextlib
import functools
import hashlib
import io
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import IO, Any, Generic, TypeVar

from envkit.in_image.common.resources import usable_cores
from envkit.support import process
from envkit.support.files import MIB
from envkit.support.progress import Step

R = TypeVar("R")

# These two bound the memory in flight, however large the machine and however many threads call.
MAX_THREADS = 16
MAX_STREAMS = 4

DISK_BLOCK = 4096
_COPY_STEP = 64 * MIB

_streams = threading.Semaphore(MAX_STREAMS)


@functools.cache
def _threads() -> tuple[ThreadPoolExecutor, int]:
    count = min(usable_cores(), MAX_THREADS)
    return ThreadPoolExecutor(count, "compress"), count


def check_interrupt() -> None:
    if process.stopping.is_set():
        raise KeyboardInterrupt


class Pipeline(Generic[R]):
    """Applies `work` to chunks on all cores, and gives `sink` the results in order. Use it in a `with`."""

    def __init__(self, work: Callable[[bytes], R], sink: Callable[[R], object]) -> None:
        self._work, self._sink = work, sink
        self._pending: collections.deque[Future[R]] = collections.deque()

    def __enter__(self) -> "Pipeline[R]":
        _streams.acquire()
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        try:
            while self._pending and failure is None:
                self._sink(self._pending.popleft().result())
        finally:
            _streams.release()

    def put(self, chunk: bytes) -> None:
        check_interrupt()
        pool, count = _threads()
        self._pending.append(pool.submit(self._work, chunk))
        if len(self._pending) > count + 1:
            self._sink(self._pending.popleft().result())


def rechunk(chunks: Iterable[bytes], size: int) -> Iterator[bytes]:
    """The same bytes in chunks of exactly `size`, the last one apart."""
    held: list[bytes] = []
    room = size
    for chunk in chunks:
        while len(chunk) >= room:
            yield b"".join([*held, chunk[:room]])
            held, chunk, room = [], chunk[room:], size
        if chunk:
            held.append(chunk)
            room -= len(chunk)
    if held:
        yield b"".join(held)


def counted(chunks: Iterable[bytes], step: Step) -> Iterator[bytes]:
    for chunk in chunks:
        step.done += len(chunk)
        yield chunk


def read_chunks(stream: IO[bytes], size: int = MIB) -> Iterator[bytes]:
    while chunk := stream.read(size):
        check_interrupt()
        yield chunk


def file_chunks(path: Path, start: int = 0) -> Iterator[bytes]:
    with path.open("rb") as stream:
        stream.seek(start)
        yield from read_chunks(stream)


def append_file(source: IO[bytes], size: int, out: IO[bytes]) -> int:
    """Copies the first `size` bytes of `source` to the end of `out`. Returns how many there were.

    Whole disk blocks go inside the kernel, where the file system may share them or copy them on its server.
    """
    out.flush()
    start, done, whole_blocks = out.tell(), 0, size - size % DISK_BLOCK
    # Old kernels, some file systems and some builds of Python lack the call. A real fault shows again below.
    with contextlib.suppress(OSError, AttributeError):
        while done < whole_blocks:
            check_interrupt()
            count = min(whole_blocks - done, _COPY_STEP)
            if not (copied := os.copy_file_range(source.fileno(), out.fileno(), count, done, start + done)):
                break
            done += copied
            # The disk then writes beside the hashing. Otherwise ext4 writes it all in the final rename.
            os.posix_fadvise(out.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    source.seek(done)
    out.seek(start + done)
    while chunk := source.read(min(MIB, size - done)):
        check_interrupt()
        done += out.write(chunk)
    return done


class _Chunks(io.RawIOBase):
    def __init__(self, chunks: Iterable[bytes]) -> None:
        self._chunks, self._rest = filter(None, chunks), memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._rest = self._rest or memoryview(next(self._chunks, b""))
        count = min(len(buffer), len(self._rest))
        buffer[:count], self._rest = self._rest[:count], self._rest[count:]
        return count


def as_file(chunks: Iterable[bytes]) -> io.BufferedReader:
    return io.BufferedReader(_Chunks(chunks), MIB)


def write_hashed(chunks: Iterable[bytes], path: Path) -> str:
    """Writes the file and returns its digest. Hashing is the slower half, so it has its own thread."""
    digest = hashlib.sha256()
    with path.open("wb") as out, ThreadPoolExecutor(1) as hasher:
        pending: collections.deque[Future[None]] = collections.deque()
        for chunk in rechunk(chunks, 2 * MIB):
            pending.append(hasher.submit(digest.update, chunk))
            out.write(chunk)
            if len(pending) > 4:
                pending.popleft().result()
    return f"sha256:{digest.hexdigest()}"
