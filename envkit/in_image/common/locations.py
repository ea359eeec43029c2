"""From an address to the URL of a locked file. The built-in builder and the rendered recipes share this."""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from urllib.parse import quote, urlsplit

DEBIAN_ORIGINS = ("debian", "debian-security")
SNAPSHOT_ARCHIVE = "debian-snapshot"
"""The name, among mirrors, of the archive that keeps every file that Debian has published."""
GONE = (404, 410)
"""The statuses with which a server says that it does not have a file."""
MALFORMED = "is not a valid URL. In a password, write / as %2F, ? as %3F, # as %23 and a space as %20."


def is_well_formed(address: str) -> bool:
    try:
        parts = urlsplit(address)
        parts.port  # noqa: B018 (reading it checks it)
    except ValueError:
        return False
    if parts.scheme.rpartition("+")[2] == "file":
        return True
    return bool(parts.scheme and parts.hostname) and not re.search(r"[\s\x00-\x1f]", parts.netloc)


def _append(address: str, text: str) -> str:
    """A query, such as a token, stays at the end."""
    start, _, query = address.partition("?")
    if not query:
        return start + text
    return f"{start}{text}{'&' if '?' in text else '?'}{query}"


def without_last_slash(address: str) -> str:
    start, mark, query = address.partition("?")
    return start.rstrip("/") + mark + query


def join(address: str, path: str) -> str:
    """The URL of `path` under an archive, a channel or an index."""
    return _append(without_last_slash(address), "/" + quote(path, "/+~"))


def within_hosts(mirrors: Mapping[str, str]) -> dict[str, str]:
    """The mirrors of URL prefixes, each ending where its host cannot go on.

    Otherwise the mirror of https://a.org would give its login to the host of https://a.org.evil.example.
    """
    found = {}
    for prefix, mirror in mirrors.items():
        start, mark, query = mirror.partition("?")
        if "://" in prefix and "://" in start and "/" not in start.partition("://")[2]:
            prefix, start = prefix if prefix.endswith("/") else f"{prefix}/", f"{start}/"
        if "://" in prefix:
            found[prefix] = start + mark + query
    return found


def redirect(url: str, mirrors: Mapping[str, str]) -> str:
    """Applies the mirror with the longest matching URL prefix."""
    mirrors = within_hosts(mirrors)
    prefix = max((p for p in mirrors if url.startswith(p) or f"{url}/" == p), key=len, default=None)
    return url if prefix is None else _append(mirrors[prefix], url[len(prefix) :])


def at_date(archive: str, origin: str, date: str) -> str:
    """The address of one of Debian's archives as it was at that date."""
    return join(archive, f"archive/{origin}/{date}")


def archived_urls(
    archive: str, origin: str, path: str, date: str, read: Callable[[str], bytes]
) -> Iterator[str]:
    """Where the snapshot archive has a Debian file: at `date`, or else under the file's SHA-1.

    The second needs no date, so it also finds a pin that was dropped before the lock's date.
    """

    def ask(question: str, key: str) -> list[dict[str, str]]:
        try:
            rows = json.loads(read(join(archive, f"mr/binary/{question}")))["result"]
            return [row for row in rows if isinstance(row[key], str)]
        except (ValueError, KeyError, TypeError):
            return []

    if date:
        yield join(at_date(archive, origin, date), path)
    if not (found := re.search(r"([^/_]+)_([^/_]+)_([^/_]+)\.deb$", path)):
        return
    name, version, architecture = found.groups()
    # A file's name leaves out the epoch, such as the `1:` of `1:2.38-5`, and the archive needs it.
    versions = {row["binary_version"] for row in ask(f"{name}/", "binary_version")}
    for whole in sorted(it for it in versions if it.rpartition(":")[2] == version):
        for row in ask(f"{name}/{whole}/binfiles", "hash"):
            if row.get("architecture") == architecture:
                yield join(archive, f"file/{row['hash']}")
