"""Reading other tools' files: their tables, their requirements and their URLs."""

import copy
import re
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit

from packaging.markers import Marker
from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.tags import Tag
from packaging.utils import InvalidWheelFilename, canonicalize_name, parse_wheel_filename
from packaging.version import InvalidVersion, Version
from pydantic import ConfigDict, model_validator

from envkit.in_image.common.redaction import redact
from envkit.model.base import Model
from envkit.support.errors import InputError
from envkit.support.files import MIB

MAX_SIZE = 16 * MIB
MAX_REQUIREMENT = 4096
_SECRET = re.compile(
    r"TOKEN(?!IZER|S)|SECRET|PASSW|CREDENTIAL|(^|_)((API)?KEY|PAT|PASS|AUTH)($|_)", re.IGNORECASE
)


class NothingToImport(InputError):
    """The file is of a known kind, and names no packages. In a folder, the next file is tried."""


def lower_keys(table: dict[Any, Any]) -> dict[str, Any]:
    return {str(key).strip().lower().replace("_", "-"): value for key, value in table.items()}


def is_secret(variable: str) -> bool:
    return _SECRET.search(variable) is not None


class Foreign(Model):
    """A table of another tool. Keys match in any letter case, and unknown ones are kept in `model_extra`."""

    model_config = ConfigDict(extra="allow")

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, data: Any) -> Any:
        return lower_keys(data) if isinstance(data, dict) else data


class Located(Foreign):
    """The keys with which uv, Poetry and pixi all say where a package comes from, if not from an index."""

    git: str = ""
    rev: str = ""
    tag: str = ""
    branch: str = ""
    url: str = ""
    path: str = ""
    subdirectory: str = ""

    @property
    def location(self) -> dict[str, str]:
        return {key: getattr(self, key) for key in Located.model_fields}


def scrub(text: str) -> str:
    """Text without the user, password and query of any URL, even where a password is not escaped."""
    text = re.sub(r"(?<=://)[^/\s:@\[]*:(?!\d+/)[^\s@]*@", "", text)
    return re.sub(r"://\S*", lambda url: re.sub(r"\?[^#]*", "", url[0]), redact(text))


def without_credentials(url: str) -> str:
    """The user name of an ssh URL stays: it is no secret, and the server needs it."""
    user = re.match(r"(?:git\+)?ssh://([\w.-]+)(:[^/@]*)?@", url)
    if user:
        return scrub(url).replace("://", f"://{user[1]}@", 1)
    return scrub(url)


def parse_requirement(text: str, origin: object) -> Requirement:
    if len(text) > MAX_REQUIREMENT:
        raise InputError(f"{origin}: a requirement is longer than the limit of {MAX_REQUIREMENT} characters.")
    try:
        requirement = Requirement(text.strip())
        urlsplit(scrub(requirement.url or ""))
    except (InvalidRequirement, ValueError, RecursionError) as error:
        raise InputError(
            f"{origin}: '{scrub(text)[:120]}' is no requirement: {scrub(str(error)).splitlines()[0]}.",
            remedy="Write it as pip does, such as `numpy==2.2.0` or `name @ URL`.",
        ) from None
    requirement.name = canonicalize_name(requirement.name)
    requirement.extras = set(map(canonicalize_name, requirement.extras))
    requirement.specifier = SpecifierSet(str(requirement.specifier).lower())
    return requirement


def only_where(requirement: Requirement, marker: Marker | str | None) -> Requirement:
    """A copy that applies only where `marker` holds too."""
    narrowed = copy.copy(requirement)
    if marker:
        narrowed.marker = Marker(
            f"({marker}) and ({requirement.marker})" if requirement.marker else str(marker)
        )
    return narrowed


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
