"""Fetches locked files. Addresses only say where to look: the hash decides what is kept."""

import base64
import fcntl
import functools
import hashlib
import http.client
import itertools
import netrc
import os
import re
import ssl
import time
import urllib.error
import urllib.request
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar
from urllib.parse import unquote, urlsplit

from ..common import index_pages, locations, retry
from ..common.logins import netrc_login
from ..common.redaction import learn_secrets, redact, without_login
from .plans import BUILDER, SECRETS, File, StepError, setting

T = TypeVar("T")


class _NotFoundError(StepError):
    """A server answered that it does not have the file."""


def _text(path: Path) -> str:
    return path.read_text("utf-8-sig") if path.is_file() else ""


@functools.cache
def addresses() -> dict[str, list[str]]:
    """From words `NAME=URL`. A secret replaces a build argument, which replaces the rendered default.

    A name that starts with `date` has a date in Debian's snapshot archive in place of a URL.
    """
    defaults = _text(Path(setting("ADDRESSES", BUILDER / "addresses.txt")))
    found: dict[str, list[str]] = {}
    for text in (defaults, setting("MIRRORS", ""), _text(SECRETS / "mirrors")):
        given: dict[str, list[str]] = {}
        for word in re.sub(r"(?m)^\s*#.*", "", text).split():
            name, _, url = word.partition("=")
            urls = given.setdefault(name, [])
            if name == locations.SNAPSHOT_ARCHIVE and not url:
                continue
            if not name.startswith("date") and not locations.is_well_formed(url):
                raise StepError(
                    "A mirror must be given as NAME=URL, such as pypi=https://example.org/simple. "
                    f"One of them {locations.MALFORMED}"
                )
            learn_secrets(url)
            urls.append(url)
        found |= given
    return found


def prefix_mirrors() -> dict[str, str]:
    return {name: urls[0] for name, urls in addresses().items() if "://" in name}


def _redirect(url: str) -> str:
    return locations.redirect(url, prefix_mirrors())


def certificates() -> str:
    """Debian's, those that a recent Nix hands to a fetch, and the site's."""
    files = sorted(BUILDER.glob("system/usr/share/ca-certificates/*/*.crt"))
    return "\n".join(map(_text, [*files, Path("/etc/ssl/certs/ca-certificates.crt"), SECRETS / "ca"]))


class _Credentials(urllib.request.BaseHandler):
    """Decides again at each redirect, so that a password goes only to its own server."""

    def http_request(self, request: urllib.request.Request) -> urllib.request.Request:
        if login := self._login(request.full_url):
            request.add_unredirected_header("Authorization", f"Basic {base64.b64encode(login).decode()}")
        return request

    https_request = http_request

    def _login(self, url: str) -> bytes:
        for address in (address for urls in addresses().values() for address in urls):
            known = urlsplit(address)
            if known.username and urlsplit(without_login(address))[:2] == urlsplit(url)[:2]:
                return unquote(f"{known.username}:{known.password or ''}").encode()
        try:
            entry = netrc_login(SECRETS / "netrc", urlsplit(url).hostname or "")
        except netrc.NetrcParseError as error:
            raise StepError(f"Line {error.lineno} of the secret `netrc` is not valid netrc.") from None
        return ":".join(entry).encode() if entry else b""


@functools.cache
def _trust() -> ssl.SSLContext:
    return ssl.create_default_context(cadata=certificates().encode("ascii", "ignore").decode())


class _Https(urllib.request.HTTPSHandler):
    """Loading certificates takes longer than most downloads, so it waits for the first that needs them."""

    def https_open(self, req: urllib.request.Request) -> http.client.HTTPResponse:
        return self.do_open(http.client.HTTPSConnection, req, context=_trust())


@functools.cache
def _opener() -> urllib.request.OpenerDirector:
    opener = urllib.request.build_opener(_Https(), _Credentials())
    opener.addheaders = [("User-Agent", "envkit")]
    return opener


def _get(url: str, accept: str, read: Callable[[http.client.HTTPResponse], T]) -> T:
    """Retries what a busy server or a cut connection refused."""
    request = urllib.request.Request(without_login(url), headers={"Accept": accept})

    def attempt() -> T:
        with _opener().open(request, timeout=120) as response:
            return read(response)

    def back_off(failures: int, error: Exception) -> None:
        if isinstance(error, urllib.error.HTTPError):
            hopeless = error.code not in retry.BUSY
        else:
            hopeless = isinstance(error, urllib.error.URLError) and failures > 1
        if hopeless or (pause := retry.pause_after(failures)) is None:
            gone = isinstance(error, urllib.error.HTTPError) and error.code in locations.GONE
            raise (_NotFoundError if gone else StepError)(f"{url}: {error}") from None
        time.sleep(pause)

    return retry.retrying(attempt, (OSError, http.client.HTTPException), back_off)


def _usual_urls(file: File, problems: list[StepError]) -> Iterator[str]:
    origin, path = file["origin"], file["path"]
    if origin == "url":
        yield _redirect(path)
    for base in map(_redirect, addresses().get(origin, [])):
        if origin != "pypi" and not origin.startswith("index:"):
            yield locations.join(base, path)
            continue
        try:
            page = locations.join(base, f"{index_pages.project_of(path)}/")
            links = _get(
                page, index_pages.ACCEPT, lambda got: index_pages.parse_page(got.read().decode(), got.url)
            )
        except StepError as error:
            problems.append(error)
            continue
        if not (matches := [link.url for link in links if link.filename == path]):
            problems.append(_NotFoundError(f"{page} does not list it"))
        yield from map(_redirect, matches)


def _archived_urls(file: File, problems: list[StepError]) -> Iterator[str]:
    """Where to look for a Debian file, once a mirror has said that it does not have it."""
    if file["origin"] not in locations.DEBIAN_ORIGINS or not _is_gone(problems):
        return
    date = (addresses().get(f"date:{file['sha256']}") or addresses().get("date") or [""])[0]
    for archive in addresses().get(locations.SNAPSHOT_ARCHIVE, []):
        try:
            yield from locations.archived_urls(
                archive,
                file["origin"],
                file["path"],
                date,
                lambda url: _get(url, "*/*", lambda it: it.read()),
            )
        except StepError as error:
            problems.append(error)


def _is_gone(problems: list[StepError]) -> bool:
    return any(isinstance(problem, _NotFoundError) for problem in problems)


def download(file: File, path: Path) -> None:
    def save(response: http.client.HTTPResponse) -> str:
        digest = hashlib.sha256()
        with path.open("wb") as out:
            while out.tell() <= file["size"] and (chunk := response.read(1 << 20)):
                digest.update(chunk)
                out.write(chunk)
            if response.length and out.tell() < file["size"]:
                raise http.client.IncompleteRead(b"", response.length)
        return digest.hexdigest()

    problems: list[StepError] = []
    tried = set()
    for url in itertools.chain(_usual_urls(file, problems), _archived_urls(file, problems)):
        if url in tried:
            continue
        tried.add(url)
        try:
            if (found := _get(url, "*/*", save)) == file["sha256"]:
                return
            problems.append(StepError(f"{url}: its sha256 is {found}, not {file['sha256']}"))
        except StepError as error:
            problems.append(error)
    path.unlink(missing_ok=True)
    lines = [str(problem) for problem in problems]
    if not lines:
        lines.append(f"There is no address for {file['origin']}. Give one in the build secret `mirrors`.")
    if _is_gone(problems):
        lines.append("If the pin is gone, run `envkit lock STACK --upgrade-package NAME` and render again.")
    raise StepError(redact("\n  ".join([f"Cannot fetch {file['path']}:", *lines])))


def _is_sound(path: Path, file: File) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest() == file["sha256"]


def fetch(file: File, plans: Path, scratch: Path) -> Path:
    """The verified file. It is kept for other steps if the engine gives a folder for downloads."""
    if file["origin"] == "local":
        if not _is_sound(plans / file["sha256"], file):
            raise StepError(f"The folder has no copy of {file['path']} whose sha256 is {file['sha256']}.")
        return plans / file["sha256"]
    kept = Path(setting("DOWNLOADS", "/run/downloads"))
    path = (kept if kept.is_dir() else scratch) / file["sha256"]
    with path.with_suffix(".lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not _is_sound(path, file):
            download(file, path.with_suffix(".partial"))
            os.replace(path.with_suffix(".partial"), path)
    return path
