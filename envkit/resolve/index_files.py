"""Picks the one file of a pinned version that a CPU gets, from the package's index page."""

import contextlib
import datetime
import functools
import re
from collections.abc import Iterable

from packaging import tags
from packaging.utils import (
    InvalidSdistFilename,
    InvalidWheelFilename,
    parse_sdist_filename,
    parse_wheel_filename,
)
from packaging.version import InvalidVersion, Version

from envkit.in_image.common.index_pages import Link
from envkit.model.platforms import Cpu

Ranks = dict[tags.Tag, int]

_WHEEL = re.compile(r"[^-]+-([^-]+)(?:-\d[^-]*)?-[^-]+-[^-]+-[^-]+\.whl")


@functools.cache
def supported_tags(python: str, cpu: Cpu, glibc: str) -> Ranks:
    """Each tag that the image can install, with its rank. Lower is better."""
    version = tuple(map(int, python.split(".")[:2]))
    platforms = [f"manylinux_2_{minor}_{cpu}" for minor in range(int(glibc.partition(".")[2]), 4, -1)]
    platforms += [f"{old}_{cpu}" for old in ("manylinux2014", "manylinux2010", "manylinux1", "linux")]
    interpreter = "cp{}{}".format(*version)
    ordered = [
        *tags.cpython_tags(version, [interpreter], platforms),
        *tags.compatible_tags(version, interpreter, platforms),
    ]
    return {tag: rank for rank, tag in enumerate(ordered)}


def version_of(filename: str) -> Version | None:
    """A large stack's pages list some 100,000 files, so a wheel's tags are not parsed here."""
    if filename.endswith(".whl"):
        found = _WHEEL.fullmatch(filename)
        return _version(found[1]) if found else None
    try:
        return parse_sdist_filename(filename)[1]
    except InvalidSdistFilename:
        return None


@functools.cache
def _version(text: str) -> Version | None:
    try:
        return Version(text)
    except InvalidVersion:
        return None


def uploaded_before(links: Iterable[Link], cutoff: str | None) -> list[Link]:
    """A file that its index gives no date for is kept."""
    if not cutoff:
        return list(links)
    limit = datetime.datetime.fromisoformat(cutoff)
    return [link for link in links if not link.uploaded or _uploaded(link) < limit]


def _uploaded(link: Link) -> datetime.datetime:
    return datetime.datetime.fromisoformat(link.uploaded).replace(tzinfo=datetime.UTC)


def upload_time(link: Link) -> datetime.datetime | None:
    return _uploaded(link) if link.uploaded else None


def versions_since(links: Iterable[Link], moment: datetime.datetime) -> set[Version]:
    """The versions that have a file of that time or later, or a file with no date."""
    recent = (link for link in links if not link.uploaded or _uploaded(link) >= moment)
    return {version for link in recent if (version := version_of(link.filename))}


def best_file(links: Iterable[Link], version: str, ranks: Ranks) -> Link | None:
    """The best wheel, as an installer ranks them; else the source archive."""
    wanted = Version(version)
    files = [link for link in links if version_of(link.filename) == wanted]
    wheels = []
    for link in files:
        with contextlib.suppress(InvalidWheelFilename):
            _, _, build, offered = parse_wheel_filename(link.filename)
            if usable := [ranks[tag] for tag in offered if tag in ranks]:
                wheels.append(((not link.yanked, -min(usable), build), link))
    if wheels:
        return max(wheels)[1]
    return min((link for link in files if not link.filename.endswith(".whl")), default=None)
