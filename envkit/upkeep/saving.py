"""Changing a file that the user also edits."""

import contextlib
import logging
import shutil
import time
from collections.abc import Iterator
from pathlib import Path

from envkit.support.files import CLAIM, claim, read_text, replacing

log = logging.getLogger(__name__)


def read_as_saved(path: Path) -> str:
    """With its BOM and line ends."""
    read_text(path)  # It says what is wrong with a file that is no UTF-8.
    return path.read_bytes().decode()


def save(path: Path, text: str) -> None:
    if read_as_saved(path) != text:
        with replacing(path) as staged:
            staged.write_bytes(text.encode())
            shutil.copymode(path, staged)


@contextlib.contextmanager
def only_editor(path: Path) -> Iterator[None]:
    """Waits for any other envkit that is changing the file. Where files cannot be locked, it does not."""
    marker, has_waited = path.with_name(f".{path.name}.{'0' * 8}{CLAIM}"), False
    while True:
        with contextlib.ExitStack() as stack:
            try:
                is_mine = stack.enter_context(claim(marker, without_locks=True))
            except OSError as error:
                raise OSError(error.errno, error.strerror, str(path)) from None
            if is_mine:
                yield
                return
        if not has_waited:
            log.info("Waiting for another envkit that is changing %s", path.name)
        has_waited = True
        time.sleep(0.2)
