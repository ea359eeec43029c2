"""What a lock was made from, as one short line an item, and how two such lists differ."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

from envkit.model.fields import requirement_name
from envkit.model.layers import REQUIREMENT_LISTS
from envkit.support.files import sha256_json

CONTENT = "the content of "
_HASH = "#"
_LONGEST = 80


def describe_inputs(
    settings: Mapping[str, Any], content: Mapping[str, str], recipes: Mapping[str, Any]
) -> dict[str, str]:
    found = {CONTENT + name: _hash(digest) for name, digest in content.items()}
    found |= {f"the recipe of {name}": _hash(recipe) for name, recipe in recipes.items()}
    for key, value in settings.items():
        if key in REQUIREMENT_LISTS:
            found |= _requirements(key, value)
        elif key == "projects":
            for name, stated in value.items():
                for part, it in stated.items():
                    is_list = isinstance(it, list)
                    found |= _requirements(f"{name}'s {part}", it) if is_list else {f"{name}'s {part}": it}
        elif isinstance(value, dict):
            found |= {f"{key}.{name}": _hash(item) for name, item in value.items()}
        else:
            text = value if isinstance(value, str) else json.dumps(value).replace('"', "")
            is_shown = len(text) <= _LONGEST and "://" not in text and not text.startswith(_HASH)
            found[key] = text if is_shown else _hash(value)
    return dict(sorted(found.items()))


def _requirements(key: str, texts: Iterable[str]) -> dict[str, str]:
    by_name: dict[str, list[str]] = {}
    for text in texts:
        by_name.setdefault(requirement_name(text), []).append(_hash(text) if "://" in text else text)
    return {f"{name} in {key}": " and ".join(listed) for name, listed in by_name.items()}


def _hash(value: object) -> str:
    return _HASH + sha256_json(value)[:8]


def changed_inputs(old: Mapping[str, str], new: Mapping[str, str]) -> dict[str, str]:
    """Words for each item that differs."""
    changes = {}
    for key in sorted(key for key in {*old, *new} if old.get(key) != new.get(key)):
        if key not in old or key not in new:
            changes[key] = f"{key} was {'added' if key in new else 'removed'}"
        elif old[key].startswith(_HASH) or new[key].startswith(_HASH):
            changes[key] = f"{key} has changed"
        else:
            changes[key] = f"{key} went from {old[key]} to {new[key]}"
    return changes
