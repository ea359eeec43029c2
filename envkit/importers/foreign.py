"""Reading other tools' files: their versions, URLs and secrets."""

import re
from typing import NamedTuple
from urllib.parse import unquote

from packaging.requirements import Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.tags import Tag
from packaging.utils import InvalidWheelFilename, parse_wheel_filename
from packaging.version import InvalidVersion, Version

from envkit.model.foreign import scrub
from envkit.support.errors import InputError
from envkit.support.files import MIB

MAX_SIZE = 16 * MIB
_SECRET = re.compile(
    r"TOKEN(?!IZER|S)|SECRET|PASSW|CREDENTIAL|(^|_)((API)?KEY|PAT|PASS|AUTH)($|_)", re.IGNORECASE
)


class NothingToImport(InputError):
    """The file is of a known kind, and names no packages. In a folder, the next file is tried."""


def is_secret(variable: str) -> bool:
    return _SECRET.search(variable) is not None


def without_credentials(url: str) -> str:
    """The user name of an ssh URL stays: it is no secret, and the server needs it."""
    user = re.match(r"(?:git\+)?ssh://([\w.-]+)(:[^/@]*)?@", url)
    if user:
        return scrub(url).replace("://", f"://{user[1]}@", 1)
    return scrub(url)


def parse_specifier(text: str, origin: object) -> SpecifierSet:
    try:
        return SpecifierSet(text)
    except InvalidSpecifier:
        raise InputError(f"{origin}: '{text}' is no version range.", remedy="Write it as `>=3.11`.") from None


class Wheel(NamedTuple):
    version: Version
    tags: frozenset[Tag]


def wheel_named(url: str) -> Wheel | None:
    """What the file name in a URL or a path says, if it is a wheel's."""
    try:
        _, version, _, tags = parse_wheel_filename(
            unquote(re.split(r"[?#]", scrub(url))[0]).rpartition("/")[2]
        )
    except InvalidWheelFilename:
        return None
    return Wheel(version, tags)


def pinned(requirement: Requirement) -> Version | None:
    """The one version that a requirement allows, if it names one."""
    for specifier in requirement.specifier:
        if specifier.operator in ("==", "==="):
            try:
                return Version(specifier.version)
            except InvalidVersion:
                return None
    return None
