"""Reading other tools' files: their tables and their requirements."""

import copy
import re
from typing import Any
from urllib.parse import urlsplit

from packaging.markers import Marker
from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from pydantic import ConfigDict, model_validator

from envkit.in_image.common.redaction import redact
from envkit.model.base import Model
from envkit.support.errors import InputError

MAX_REQUIREMENT = 4096


def lower_keys(table: dict[Any, Any]) -> dict[str, Any]:
    return {str(key).strip().lower().replace("_", "-"): value for key, value in table.items()}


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
