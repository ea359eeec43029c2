"""Following links inside a root folder."""

import errno
import os


def follow_links(root: "str | os.PathLike[str]", path: str, limit: int = 40) -> str:
    """The absolute path in the image that `path` leads to. It need not exist.

    An absolute link starts again at `root`, and so never leads to the host. A loop raises OSError.
    """
    resolved, pending = "", path.split("/")[::-1]
    while pending:
        name = pending.pop()
        if name == "..":
            resolved = resolved.rpartition("/")[0]
        elif name not in ("", "."):
            try:
                target = os.readlink(f"{root}{resolved}/{name}")
            except (OSError, ValueError):
                resolved += f"/{name}"
                continue
            if (limit := limit - 1) < 0:
                raise OSError(errno.ELOOP, os.strerror(errno.ELOOP), path)
            resolved = "" if target.startswith("/") else resolved
            pending += target.split("/")[::-1]
    return resolved or "/"
