"""Standard output that never ends in a traceback: in any locale, and in `envkit list | head -1`."""

import codecs
import contextlib
import io
import os
import sys
from collections.abc import Iterator


def print_any_text() -> None:
    """What the locale cannot encode goes out as UTF-8, and a file's name as the bytes that it has."""

    def as_bytes(error: UnicodeError) -> tuple[bytes, int]:
        assert isinstance(error, UnicodeEncodeError)
        return error.object[error.start : error.end].encode(errors="surrogateescape"), error.end

    codecs.register_error("as-bytes", as_bytes)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="as-bytes")


@contextlib.contextmanager
def quiet_when_closed() -> Iterator[None]:
    """Exits with status 1 and no message."""
    try:
        try:
            yield
        finally:
            print(end="", flush=True)
    except BrokenPipeError:
        # Python flushes both streams once more as it exits, and would complain then.
        for descriptor in (1, 2):
            os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
        sys.exit(1)
