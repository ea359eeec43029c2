"""The base of every model that is read from a file, and its error messages."""

import re
from collections.abc import Mapping
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from envkit.support.errors import InputError
from envkit.support.wording import did_you_mean, plain_validation

_TYPE_NAME = re.compile(r"bool|str|int|constrained-str|\[key\]|(tuple|list|dict|literal|function-\w+)\[.*")


class Model(BaseModel):
    """Frozen, with kebab-case keys. Keys match in any letter case; unknown ones are refused."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        alias_generator=lambda name: name.replace("_", "-"),
        validate_by_name=True,
        serialize_by_alias=True,
        defer_build=True,
    )

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        known = [name.replace("_", "-") for name in cls.model_fields]
        spelled: dict[str, Any] = {}
        for written, value in data.items():
            key = str(written).lower().replace("_", "-")
            if key not in known:
                hint = did_you_mean(key, known) or f" Known keys: {', '.join(known)}."
                raise ValueError(f"unknown key '{written}'.{hint}")
            if key in spelled:
                raise ValueError(f"the key '{key}' is given twice.")
            spelled[key] = value
        return spelled

    @classmethod
    def parse(cls, data: Mapping[str, Any], origin: object) -> Self:
        """Validates `data`; a fault is reported with `origin` (a file) and its key."""
        try:
            return cls.model_validate(data)
        except ValidationError as error:
            lines = [f"{origin}: {line}" for line in _faults(error)[:5]]
            raise InputError("\n".join(lines), remedy="Correct the file and run this again.") from None

    def plain(self) -> dict[str, Any]:
        """JSON-ready data without defaults, so that a new optional key changes no digest."""
        return self.model_dump(mode="json", exclude_defaults=True)


def _faults(error: ValidationError) -> list[str]:
    """A line for each key. Pydantic reports once for each type of a union, under the name of that type."""
    texts: dict[str, list[str]] = {}
    for problem in error.errors():
        key = ".".join(str(part) for part in problem["loc"] if not _TYPE_NAME.fullmatch(str(part)))
        text = plain_validation(problem["msg"]).removesuffix(".")
        if problem["type"] in ("literal_error", "string_pattern_mismatch"):
            text += f" (it is {problem['input']!r})"
        texts.setdefault(f"{key}: " if key else "", []).append(text)
    lines = (key + ", or ".join(dict.fromkeys(found)) for key, found in texts.items())
    return [line if line.endswith("?") else f"{line}." for line in lines]


class Described(Model):
    """Its keys' docstrings go into a JSON Schema. Reading them slows each start, so no other model does."""

    model_config = ConfigDict(use_attribute_docstrings=True)


def require_format(data: Mapping[str, Any], newest: int, origin: object) -> None:
    """Refuses a file from a later envkit before its unknown keys can mislead."""
    found = data.get("format", 1)
    if isinstance(found, int) and found > newest:
        raise InputError(
            f"{origin}: format: {found} is newer than this envkit reads ({newest}).",
            remedy="Upgrade envkit.",
        )
