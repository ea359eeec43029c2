"""Reading a wheel's own description."""

import email.message
import lzma
import zipfile
import zlib
from pathlib import Path
from typing import IO

from packaging.utils import canonicalize_name
from packaging.version import Version

from envkit.in_image.root.archives import ArchiveError
from envkit.in_image.root.wheel_install import dist_info
from envkit.support.errors import InputError
from envkit.support.files import MIB

MAX_METADATA = 16 * MIB

DAMAGE = (
    ArchiveError,
    EOFError,
    KeyError,
    OSError,
    RuntimeError,
    ValueError,
    lzma.LZMAError,
    zipfile.BadZipFile,
    zlib.error,
)
"""What `zipfile` raises for a damaged, encrypted or incomplete archive."""


def damaged(filename: str, reason: object) -> InputError:
    if isinstance(reason, KeyError):
        reason = reason.args[0]
    return InputError(
        f"{filename} is not a wheel that can be read: {reason}.",
        remedy="Build or download it again, or use another version.",
    )


def read_metadata(wheel: Path | IO[bytes]) -> email.message.Message:
    """Its METADATA, with a valid name and version. A damaged wheel raises one of `DAMAGE`."""
    with zipfile.ZipFile(wheel) as archive, archive.open(f"{dist_info(archive)}/METADATA") as member:
        content = member.read(MAX_METADATA + 1)
    if len(content) > MAX_METADATA:
        raise ValueError(f"its METADATA is larger than the limit of {MAX_METADATA // MIB} MiB")
    metadata = email.message_from_string(content.decode(errors="replace"))
    canonicalize_name(metadata.get("Name", ""), validate=True)
    Version(metadata.get("Version", ""))
    return metadata


def wheel_metadata(wheel: Path, filename: str = "") -> email.message.Message:
    """Like `read_metadata`, with an error for users. `filename` is what the error calls the wheel."""
    try:
        return read_metadata(wheel)
    except DAMAGE as error:
        raise damaged(filename or wheel.name, error) from None
