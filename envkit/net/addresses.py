"""Where a lock's files are, for this user. A lock names origins; addresses come from settings at run time."""

import functools
import os
import platform
import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Self
from urllib.parse import quote, urlsplit
from urllib.request import url2pathname

from envkit.in_image.common import index_pages, locations
from envkit.in_image.common.locations import DEBIAN_ORIGINS, SNAPSHOT_ARCHIVE
from envkit.in_image.common.redaction import learn_secrets
from envkit.model.config import Config
from envkit.model.lock import File, Settings
from envkit.net import index_settings
from envkit.support.errors import FetchError, InputError, NotFoundError
from envkit.support.files import read_text
from envkit.support.public_index import default_index

_SNAPSHOTS = "https://snapshot.debian.org"
# Plain HTTP is apt's default too: a signature covers the lists, and the lock has each file's hash.
_DEBIANS_OWN_MIRRORS = {
    "debian": "http://ftp.debian.org/debian",
    "debian-security": "http://security.debian.org/debian-security",
}


class Addresses:
    def __init__(
        self,
        config: Config,
        indexes: Mapping[str, str],
        debian_snapshot: str,
        apt_repositories: Mapping[str, str] | None = None,
        *,
        foreign: bool = False,
    ) -> None:
        """`foreign` says that the URLs come from an image's lock, which someone else may have written."""
        self._offline, self._foreign = config.offline, foreign
        self.mirrors = config.mirrors
        self.debian_snapshot = debian_snapshot
        self.default_index: Callable[[], str] = default_index
        """Asking uv takes a tenth of a second, so a user of the cache puts a quicker function here."""
        self._indexes = indexes
        self._apt_repositories = apt_repositories or {}
        self._pages: dict[str, list[index_pages.Link]] = {}
        for address in self.mirrors.values():
            learn_secrets(address)

    @classmethod
    def of_lock(cls, config: Config, stack: Settings, foreign: bool = False) -> Self:
        return cls(config, stack.indexes, stack.debian_snapshot, stack.apt_repositories, foreign=foreign)

    def redirect(self, url: str) -> str:
        """Applies the mirror with the longest matching URL prefix."""
        redirected = locations.redirect(url, self.mirrors)
        return url if redirected == url else _checked(redirected, f"The mirror of {url}")

    def registry(self, reference: str) -> str:
        """A mirror of a registry is written as `"docker://REGISTRY" = "docker://MIRROR"`."""
        return locations.redirect(f"docker://{reference}", self.mirrors)

    def bases(self, origin: str) -> list[str]:
        """The addresses of an archive, channel or index, best first, with no slash at the end."""
        return self._bases(origin, self.debian_snapshot)

    def _bases(self, origin: str, date: str) -> list[str]:
        kind, _, name = origin.partition(":")
        if kind == "index":
            found = [self._index(name)]
        elif origin in self.mirrors:
            found = [self.mirrors[origin]]
        elif kind == "apt":
            found = [self._named(self._apt_repositories, name, "apt repository")]
        elif origin == "pypi":
            found = [self._users_default or self.default_index()]
        elif origin == "crates":
            found = ["https://static.crates.io/crates"]
        elif origin == SNAPSHOT_ARCHIVE:
            found = [_SNAPSHOTS]
        elif origin in DEBIAN_ORIGINS:
            mirrors = _apt_mirrors(origin) or [_DEBIANS_OWN_MIRRORS[origin]]
            dated = [locations.at_date(archive, origin, date) for archive in self.bases(SNAPSHOT_ARCHIVE)]
            found = [*mirrors, *dated]
        else:
            found = [_users_channel(origin)]
        if origin == SNAPSHOT_ARCHIVE and found == [""]:
            return []
        for address in found:
            learn_secrets(_checked(address, f"The address of {origin}"))
        return [locations.without_last_slash(self.redirect(address)) for address in found]

    @functools.cached_property
    def _users_default(self) -> str:
        return index_settings.default()

    def _index(self, name: str) -> str:
        """A named index takes its login from uv's variables, unless only a foreign lock names its host."""
        mirror = self.mirrors.get(f"index:{name}")
        url = _checked(mirror or self._named(self._indexes, name, "index"), f"The address of index:{name}")
        if self._foreign:
            own = (
                *self.mirrors.values(),
                self._users_default,
                *(it.url for it in index_settings.extras()),
            )
            if _host(url) not in map(_host, filter(locations.is_well_formed, own)):
                return url
        return _with_uvs_login(url, name)

    def of_setting(self, setting: index_settings.Setting) -> str:
        """The address of an index in the user's settings, which may give it as a folder."""
        url = setting.url if ":" in setting.url else Path(setting.url).absolute().as_uri()
        url = _with_uvs_login(_checked(url, f"An index in {setting.where}"), setting.name)
        learn_secrets(url)
        return locations.without_last_slash(self.redirect(url))

    def _named(self, urls: Mapping[str, str], name: str, kind: str) -> str:
        if name not in urls:
            raise InputError(
                f"The lock takes a file from the {kind} '{name}', and does not have its URL.",
                remedy="Restore the lock from version control, or run `envkit lock`.",
            )
        if self._foreign and urls[name].lower().startswith("file:"):
            raise InputError(
                f"The image's lock would read the {kind} '{name}' from {urls[name]} on this machine.",
                remedy=f"To allow that, name it as `{kind.split()[0]}:{name}` under [mirrors] in the config.",
            )
        return urls[name]

    def page(self, origin: str, project: str) -> list[index_pages.Link]:
        return self.page_at(self.bases(origin)[0], project)

    def page_at(self, index: str, project: str) -> list[index_pages.Link]:
        url = locations.join(index, f"{project}/")
        if url not in self._pages:
            self._pages[url] = self._read_page(url)
        return self._pages[url]

    def _read_page(self, url: str) -> list[index_pages.Link]:
        from envkit.net import http

        if url.startswith("file:"):
            if not (path := file_path(url) / "index.html").exists():
                raise NotFoundError(f"{url}: no such page")
            return index_pages.parse_page(read_text(path, 1 << 26), url)
        if self._offline:
            raise FetchError(f"Reading {url} needs the network, which is off.", remedy="Drop --offline.")
        response = http.get(url, {"Accept": index_pages.ACCEPT})
        # Relative links inherit the index's credentials, unless it redirected elsewhere.
        return index_pages.parse_page(response.text, str(response.url))

    def urls(self, file: File) -> Iterator[str]:
        if file.origin == "url":
            yield self.redirect(file.path)
        elif file.origin == "pypi" or file.origin.startswith("index:"):
            links = self.page(file.origin, index_pages.project_of(file.path))
            if not (matches := [link.url for link in links if link.filename == file.path]):
                raise NotFoundError(f"{self.bases(file.origin)[0]} no longer lists it")
            yield from (self.with_credentials(self.redirect(url), file.origin) for url in matches)
        else:
            bases = self._bases(file.origin, file.snapshot or self.debian_snapshot)
            yield from (locations.join(base, file.path) for base in bases)

    def archived_urls(self, file: File) -> Iterator[str]:
        """Where to look for a Debian file that the mirrors have dropped."""
        from envkit.net import http

        if file.origin not in DEBIAN_ORIGINS:
            return
        date = file.snapshot or self.debian_snapshot
        for archive in self.bases(SNAPSHOT_ARCHIVE):
            yield from locations.archived_urls(
                archive, file.origin, file.path, date, lambda url: http.get(url).content
            )

    def with_credentials(self, url: str, origin: str) -> str:
        """An index's credentials also go to its files, if they are on the same host."""
        return with_login_of(self.bases(origin)[0], url)


def _with_uvs_login(url: str, name: str) -> str:
    variable = "UV_INDEX_" + re.sub(r"\W", "_", name).upper()
    user, password = (quote(os.environ.get(f"{variable}_{key}", ""), "") for key in ("USERNAME", "PASSWORD"))
    if not (user or password) or "@" in urlsplit(url).netloc:
        return url
    return url.replace("://", f"://{user}:{password}@", 1)


def with_login_of(index: str, url: str) -> str:
    return (
        urlsplit(url)._replace(netloc=urlsplit(index).netloc).geturl() if _host(index) == _host(url) else url
    )


def _host(url: str) -> tuple[str, str | None, int | None]:
    parts = urlsplit(url)
    return parts.scheme, parts.hostname, parts.port


def _checked(address: str, what: str) -> str:
    """The message leaves the address out, since there is no telling where a malformed one's password is."""
    if not locations.is_well_formed(address):
        raise InputError(
            f"{what} {locations.MALFORMED}",
            remedy="Correct it under [mirrors] in envkit's config, or in the settings of pip, uv or conda.",
        )
    return address


def file_path(url: str) -> Path:
    return Path(url2pathname(urlsplit(url).path))


@functools.cache
def _users_channel(name: str) -> str:
    import yaml

    alias = os.environ.get("CONDA_CHANNEL_ALIAS")
    files = (os.environ.get("CONDARC", ""), os.path.expanduser("~/.condarc"), "/etc/conda/.condarc")
    for path in filter(os.path.isfile, files):
        settings = yaml.safe_load(read_text(Path(path))) or {}
        alias = alias or (settings.get("custom_channels") or {}).get(name) or settings.get("channel_alias")
    if alias:
        return f"{alias.rstrip('/')}/{name}"
    import rattler

    return rattler.Channel(name).base_url


def _is_debian() -> bool:
    try:
        return platform.freedesktop_os_release()["ID"] == "debian"
    except OSError:
        return False


@functools.cache
def _apt_mirrors(origin: str) -> list[str]:
    """This machine's mirrors of Debian's own archive. Other repositories have other paths or components."""
    from debian.deb822 import Deb822

    if not _is_debian():
        return []
    entries: list[tuple[str, list[str]]] = []
    for path in (Path("/etc/apt/sources.list"), *sorted(Path("/etc/apt/sources.list.d").glob("*"))):
        lines = read_text(path).splitlines() if os.access(path, os.R_OK) and path.is_file() else []
        if path.suffix == ".sources":
            for entry in Deb822.iter_paragraphs(lines, use_apt_pkg=False):
                entries += [
                    (url, entry.get("Components", "").split()) for url in entry.get("URIs", "").split()
                ]
        elif path.suffix == ".list":
            matches = (re.match(r"\s*deb\s+(?:\[.*?\]\s+)?(\S+)\s+\S+\s+(.*)", line) for line in lines)
            entries += [(found[1], found[2].split()) for found in matches if found]
    urls = [url.rstrip("/") for url, components in entries if "main" in components and url.startswith("http")]
    named = [url for url in urls if url.endswith(f"/{origin}")]
    return list(dict.fromkeys(named or [f"{url}-security" for url in urls if url.endswith("/debian")]))
