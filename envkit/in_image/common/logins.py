"""Logins from a netrc file."""

import netrc
import os


def netrc_path() -> str:
    return os.environ.get("NETRC") or os.path.expanduser("~/.netrc")


def netrc_login(path: "str | os.PathLike[str]", host: str) -> tuple[str, str] | None:
    """The user and password for that very host. The file's `default` would go to any host that a lock names.

    Raises `netrc.NetrcParseError`.
    """
    if not os.path.isfile(path) or host == "default":
        return None
    entry = netrc.netrc(path).hosts.get(host)
    return (entry[0], entry[2]) if entry else None
