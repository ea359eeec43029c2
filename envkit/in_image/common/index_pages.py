"""Reads a project's page on a Python package index, in either of its two forms."""

import json
import re
from html.parser import HTMLParser
from typing import NamedTuple
from urllib.parse import unquote, urljoin

ACCEPT = "application/vnd.pypi.simple.v1+json, text/html;q=0.1"


class Link(NamedTuple):
    filename: str
    url: str
    sha256: str = ""
    size: int = 0
    uploaded: str = ""
    requires_python: str = ""
    yanked: bool = False
    has_metadata: bool = False


class _Anchors(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.found: list[dict[str, str]] = []

    def handle_starttag(self, tag: str, attrs: "list[tuple[str, str | None]]") -> None:
        if tag == "a" and dict(attrs).get("href"):
            self.found.append({name: value or "" for name, value in attrs})


def _absolute(url: str, page_url: str) -> str:
    """`urljoin` is slow, and a page may have thousands of addresses that are absolute already."""
    return url if url.startswith("https://") else urljoin(page_url, url)


def parse_page(text: str, page_url: str) -> list[Link]:
    if text.lstrip().startswith("{"):
        return [
            Link(
                file["filename"],
                _absolute(file["url"], page_url).partition("#")[0],
                file["hashes"].get("sha256", ""),
                file.get("size") or 0,
                file.get("upload-time") or "",
                file.get("requires-python") or "",
                bool(file.get("yanked")),
                bool(file.get("core-metadata")),
            )
            for file in json.loads(text)["files"]
        ]
    anchors = _Anchors()
    anchors.feed(text)
    links = []
    for anchor in anchors.found:
        url, _, fragment = _absolute(anchor["href"], page_url).partition("#")
        links.append(
            Link(
                unquote(url.partition("?")[0].rpartition("/")[2]),
                url,
                fragment.removeprefix("sha256=") if fragment.startswith("sha256=") else "",
                0,
                anchor.get("data-upload-time", ""),
                anchor.get("data-requires-python", ""),
                "data-yanked" in anchor,
                "data-core-metadata" in anchor or "data-dist-info-metadata" in anchor,
            )
        )
    return links


def project_of(filename: str) -> str:
    """The normalised project name in the name of a wheel or a source archive."""
    name = filename.partition("-")[0] if filename.endswith(".whl") else re.split(r"-\d[^-]*$", filename)[0]
    return re.sub(r"[-_.]+", "-", name).lower()
