"""Where build files look for the lock's files."""

import re
from collections.abc import Iterable
from urllib.parse import quote

from envkit.in_image.common.locations import DEBIAN_ORIGINS, SNAPSHOT_ARCHIVE
from envkit.in_image.common.redaction import holds_token, without_login
from envkit.model.lock import File
from envkit.net.addresses import Addresses

FILE = "addresses.txt"

_HEADER = """\
# Where to look for the lock's files, as NAME=URL. A name's addresses are tried in order.
# Hashes decide what is accepted, so you may edit this file. `envkit render --check` does not compare it.
# `envkit render` writes it again from [mirrors] in envkit's config.
"""


_DATES = """\
# When the snapshot archive held the Debian files. A file with an older date is named by its sha256.
"""


def address_words(addresses: Addresses, origins: Iterable[str]) -> list[str]:
    """With their credentials. A container cannot reach this machine's folders, so those are left out."""
    names = {*origins} - {"url", "local", "git"}
    if names.intersection(DEBIAN_ORIGINS):
        names.add(SNAPSHOT_ARCHIVE)
    pairs = [(name, url) for name in sorted(names) for url in addresses.bases(name)]
    pairs += sorted((prefix, url) for prefix, url in addresses.mirrors.items() if "://" in prefix)
    return [
        f"{name}={re.sub(r'[^!-~]', lambda found: quote(found[0]), url)}"
        for name, url in pairs
        if not url.startswith("file:")
    ]


def is_open(address: str) -> bool:
    """Whether busybox can use it. That checks no certificate, and fails to greet a default OpenSSL 3."""
    return address.startswith("http:") and without_login(address) == address and not holds_token(address)


def _public_line(word: str) -> str:
    """An address without its login still works with a netrc. One without its token is of no use."""
    name, url = map(without_login, word.split("=", 1))
    # A conda channel may also be open to those who have no token.
    url = re.sub(r"/t/[\w-]+(?=/)", "", url)
    if holds_token(url):
        return (
            f"# The address of {name} holds a token. Give it as {name}=URL in the build secret `mirrors`.\n"
        )
    return f"{name}={url}\n"


def public_addresses(addresses: Addresses, origins: Iterable[str], files: Iterable[File] = ()) -> str:
    """The text of `FILE`, with no credentials. `files` are the lock's, for their snapshot dates."""
    lines = [_HEADER, *map(_public_line, address_words(addresses, origins))]
    lines += [_DATES, f"date={addresses.debian_snapshot}\n"]
    lines += sorted({f"date:{file.sha256}={file.snapshot}\n" for file in files if file.snapshot})
    return "".join(lines)
