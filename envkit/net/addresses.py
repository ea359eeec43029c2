"""Where a lock's files are, for this user. A lock names origins; addresses come from settings at run time."""

import configparser
import functools
import os
import platform
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Self
from urllib.parse import quote, urlsplit
from urllib.request import url2pathname

import uv

from envkit.in_image.common import index_pages, locations
from envkit.in_image.common.locations import DEBIAN_ORIGINS, SNAPSHOT_ARCHIVE
from envkit.in_image.common.redaction import learn_secrets
from envkit.model.config import Config
from envkit.model.lock import File, Settings
from envkit.support import process
from envkit.support.errors import FetchError, InputError, NotFoundError
from envkit.support.files import read_text, read_toml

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
    ) -> None:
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
    def of_lock(cls, config: Config, stack: Settings) -> Self:
        return cls(config, stack.indexes, stack.debian_snapshot, stack.apt_repositories)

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
        if origin in self.mirrors:
            found = [self.mirrors[origin]]
        elif kind == "index":
            found = [self._index(name)]
        elif kind == "apt":
            found = [_named(self._apt_repositories, name, "apt repository")]
        elif origin == "pypi":
            found = [_configured_index() or self.default_index()]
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

    def _index(self, name: str) -> str:
        """A named index takes its credentials from uv's variables."""
        url, variable = _named(self._indexes, name, "index"), "UV_INDEX_" + re.sub(r"\W", "_", name).upper()
        user, password = (
            quote(os.environ.get(f"{variable}_{key}", ""), "") for key in ("USERNAME", "PASSWORD")
        )
        return url.replace("://", f"://{user}:{password}@", 1) if user or password else url

    def page(self, origin: str, project: str) -> list[index_pages.Link]:
        from envkit.net import http

        url = locations.join(self.bases(origin)[0], f"{project}/")
        if url not in self._pages:
            if url.startswith("file:"):
                self._pages[url] = index_pages.parse_page(
                    read_text(file_path(url) / "index.html", 1 << 26), url
                )
            else:
                response = http.get(url, {"Accept": index_pages.ACCEPT})
                # Relative links inherit the index's credentials, unless it redirected elsewhere.
                self._pages[url] = index_pages.parse_page(response.text, str(response.url))
        return self._pages[url]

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
        index, file = urlsplit(self.bases(origin)[0]), urlsplit(url)
        same_host = (index.scheme, index.hostname, index.port) == (file.scheme, file.hostname, file.port)
        return file._replace(netloc=index.netloc).geturl() if same_host else url


def _named(urls: Mapping[str, str], name: str, kind: str) -> str:
    if name not in urls:
        raise InputError(
            f"The lock takes a file from the {kind} '{name}', and does not have its URL.",
            remedy="Restore the lock from version control, or run `envkit lock`.",
        )
    return urls[name]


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
def default_index() -> str:
    """The public index, as uv knows it."""
    env = {name: value for name, value in os.environ.items() if not name.startswith("UV_")}
    command = [uv.find_uv_bin(), "pip", "compile", "-", "--emit-index-url", "--no-config", "--no-cache"]
    output = process.capture([*command, "--offline", "--python", sys.executable], env=env)
    if found := re.search(r"^--index-url (\S+)", output.stdout, re.MULTILINE):
        return found[1]
    raise FetchError(f"uv did not name its default index: {output.stderr}")


def users_index() -> str:
    return _configured_index() or default_index()


def _configured_index() -> str:
    for variable in ("UV_DEFAULT_INDEX", "UV_INDEX_URL", "PIP_INDEX_URL"):
        if value := os.environ.get(variable):
            return re.sub(r"^[\w.-]+=", "", value)
    user = Path(os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config"))
    for path in filter(os.path.isfile, (user / "uv/uv.toml", Path("/etc/uv/uv.toml"))):
        settings = read_toml(path)
        defaults = [index["url"] for index in settings.get("index", []) if index.get("default")]
        if url := next(iter(defaults), settings.get("index-url") or settings.get("pip", {}).get("index-url")):
            return str(url)
    pip = configparser.ConfigParser(interpolation=None, strict=False)
    files = ("/etc/pip.conf", os.path.expanduser("~/.pip/pip.conf"), user / "pip/pip.conf")
    pip.read([*files, os.environ.get("PIP_CONFIG_FILE", "")], encoding="utf-8-sig")
    return pip.get("global", "index-url", fallback="")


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
