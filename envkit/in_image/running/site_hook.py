"""Runs whenever the image's Python starts, so it holds under any engine and with no entry point."""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from importlib.machinery import ModuleSpec


def start(jit_caches: "dict[str, str]") -> None:
    """Takes the key of each cache, by its variable. Images with the same key share those kernels."""
    # getpass.getuser(), which torch calls, fails for a user id that /etc/passwd lacks.
    os.environ.setdefault("USER", f"user{os.getuid()}")
    unset = [name for name in jit_caches if not os.environ.get(name)]
    if unset and (folder := jit_folder(os.environ)):
        for name in unset:
            os.environ[name] = f"{folder}/{jit_caches[name]}/{name.lower()}"
            try:  # noqa: SIM105 - importing contextlib would slow every start
                os.makedirs(os.environ[name], exist_ok=True)
            except OSError:
                pass
    checkouts = [path for path in os.environ.get("ENVKIT_EDITABLE", "").split(":") if path]
    if checkouts and checkouts[0] not in sys.path:
        sys.path[:0] = checkouts
        sys.meta_path.append(_CompiledModules(checkouts))


def jit_folder(env: "Mapping[str, str]") -> str:
    """A private folder, on a node-local disk unless the user names another."""
    named = [env.get(name) for name in ("ENVKIT_JIT_DIR", "TMPDIR")]
    for parent in filter(None, (*named, "/tmp", "/var/tmp", "/dev/shm", env.get("HOME"))):
        folder = f"{parent}/envkit-{os.getuid()}"
        try:
            os.makedirs(folder, mode=0o700, exist_ok=True)
        except OSError:
            continue
        # Another user could have made it, to plant code that this one would load.
        if os.lstat(folder).st_uid == os.getuid() and os.access(folder, os.W_OK):
            return folder
    return ""


class _CompiledModules:
    """A checkout lacks its package's compiled modules, so those still come from the image."""

    def __init__(self, checkouts: "list[str]") -> None:
        self._checkouts = tuple(f"{path.rstrip('/')}/" for path in checkouts)

    def find_spec(self, name: str, path: object = None, target: object = None) -> "ModuleSpec | None":
        from importlib.machinery import EXTENSION_SUFFIXES, ExtensionFileLoader, FileFinder

        if not isinstance(path, list) or not any(folder.startswith(self._checkouts) for folder in path):
            return None
        installed = os.path.join(os.path.dirname(__file__), *name.split(".")[:-1])
        spec = FileFinder(installed, (ExtensionFileLoader, EXTENSION_SUFFIXES)).find_spec(name)
        return spec if spec and spec.loader else None
