"""Which of this machine's files a lock from an image or a bundle may name."""

import os
import re
from pathlib import Path

from envkit.model.lock import File
from envkit.model.stack import SHIPPED_PREFIX, local_path
from envkit.net.addresses import file_path
from envkit.support import shipped
from envkit.support.errors import InputError
from envkit.support.git_ignores import repository_top

_OWN_STACK = "If the stack is yours, give its definition instead of the image."


def require_within_reach(file: File, lock_path: Path) -> None:
    if file.origin == "url":
        require_url_within_reach(file.path, lock_path)
    elif file.origin == "local" and file.path.startswith(SHIPPED_PREFIX):
        _require_inside(local_path(file.path, lock_path), shipped.DEFINITIONS)
    elif file.origin == "local":
        _require_inside(local_path(file.path, lock_path), _reach(lock_path))


def require_url_within_reach(url: str, lock_path: Path) -> None:
    if url.lower().startswith("file:"):
        _require_inside(file_path(url), _reach(lock_path))
    elif not re.match(r"(?i)(https?|ssh|git)://", url):
        # git would start the program git-remote-SCHEME.
        raise InputError(
            f"The image's lock names {url}, which is not an https, http, ssh or git URL.", remedy=_OWN_STACK
        )


def _reach(lock_path: Path) -> Path:
    """The lock's folder, or the repository that holds it. A home folder under git is no project."""
    folder = lock_path.parent.resolve()
    top = repository_top(folder)
    return top if top and not Path(os.path.expanduser("~")).resolve().is_relative_to(top) else folder


def _require_inside(path: Path, folder: Path) -> None:
    if not path.resolve().is_relative_to(folder.resolve()):
        raise InputError(
            f"The image's lock names {path}, which is outside {folder}, so it is not read.",
            remedy=_OWN_STACK,
        )
