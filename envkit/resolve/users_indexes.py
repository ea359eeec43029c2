"""Keeps a lock from taking the public package where the user's uv or pip would find a private one.

A lock must not depend on one user's settings, so such an index has to be named in the definition.
"""

from collections.abc import Sequence
from urllib.parse import urlsplit

from packaging.version import Version

from envkit.in_image.common.index_pages import Link
from envkit.model.definition import Definition
from envkit.net import index_settings
from envkit.net.addresses import file_path, with_login_of
from envkit.resolve.index_files import version_of
from envkit.store.downloads import Downloader
from envkit.support.errors import FetchError, InputError, NotFoundError
from envkit.support.files import sha256_file


class UsersIndexes:
    def __init__(self, definition: Definition, downloader: Downloader) -> None:
        self._downloader, addresses = downloader, downloader.addresses
        self._unnamed: dict[str, index_settings.Setting] = {}
        if settings := index_settings.extras():
            origins = ("pypi", *(f"index:{index.name}" for index in definition.index))
            known = {_bare(addresses.bases(origin)[0]) for origin in origins}
            known |= {_bare(index.url) for index in definition.index}
            own = {addresses.of_setting(setting): setting for setting in settings}
            self._unnamed = {url: setting for url, setting in own.items() if _bare(url) not in known}

    def require_same(self, name: str, public: Sequence[Link], chosen: str = "") -> None:
        """Refuses if one of them has another project of this name than the default index has.

        One that only repeats public files is a mirror. `chosen` is the file that the lock would take.
        """
        listed = {link.filename: link for link in public}
        for url, setting in self._unnamed.items():
            if not (page := self._page(url, name)):
                continue
            newest = max(
                page, key=lambda it: (version_of(it.filename) or Version("0"), it.filename in listed)
            )
            own = next((link for link in page if link.filename == chosen), newest)
            twin = listed.get(own.filename)
            if twin and self._sha256(own, url) == self._sha256(
                twin, self._downloader.addresses.bases("pypi")[0]
            ):
                continue
            raise InputError(
                f"{_bare(url)} has its own {name} ({own.filename}). That index is in {setting.where}, "
                "and a lock takes packages only from the indexes that its definition names.",
                remedy=self._remedy(url, name),
            )

    def _remedy(self, url: str, name: str) -> str:
        entry = f'{{ name = "{self._unnamed[url].name or "site"}", url = "{_bare(url)}" }}'
        return (
            f"Add `index = [{entry}]` to the definition. "
            f"If you mean the public {name}, put `explicit = true` into that entry."
        )

    def _page(self, url: str, name: str) -> list[Link]:
        try:
            return self._downloader.addresses.page_at(url, name)
        except NotFoundError:
            return []
        except FetchError as error:
            # PyTorch's index answers 403 for what it lacks, and uv makes the same exception.
            if urlsplit(url).hostname == "download.pytorch.org":
                return []
            raise FetchError(
                f"Cannot tell whether the index in {self._unnamed[url].where} has its own {name}: "
                f"{error.message}",
                remedy=f"Check that setting. Or: {self._remedy(url, name)}",
            ) from None

    def _sha256(self, link: Link, index: str) -> str:
        if link.sha256:
            return link.sha256
        if link.url.startswith("file:"):
            return sha256_file(file_path(link.url))
        return self._downloader.measure("url", link.filename, with_login_of(index, link.url)).sha256


def _bare(url: str) -> str:
    """With no login, query or last slash."""
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path.rstrip('/')}"
