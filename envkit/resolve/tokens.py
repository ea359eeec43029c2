"""Keeps a definition's tokens out of its lock, which every image holds."""

import re
from collections.abc import Iterator

from envkit.model.definition import Definition
from envkit.support.errors import InputError
from envkit.support.secret_files import KNOWN_TOKEN

# Only what is surely a token, since there is no way to overrule this.
_TOKEN = re.compile(
    rf"\b{KNOWN_TOKEN}|://[^/\s:@]*:[^/\s@]+@"
    r"|(?i:://\S*[?&](?:[\w-]*[_-])?(?:token|sig|signature|secret|password|api_?key|jwt)=[^&\s])"
)


def _texts(value: object, key: str) -> Iterator[tuple[str, str]]:
    if isinstance(value, str):
        yield key, value
    elif isinstance(value, dict):
        for name, inner in value.items():
            yield from _texts(inner, f"{key}.{name}" if key else name)
    elif isinstance(value, list | tuple):
        for inner in value:
            yield from _texts(inner, key)


def require_no_token(definition: Definition) -> None:
    for key, text in _texts(definition.plain(), ""):
        if _TOKEN.search(text):
            raise InputError(
                f"{key}: this holds a token or a password, which would reach the lock and the image.",
                remedy="Pass it to the command with --env NAME."
                if key.startswith(("env.", "command", "entrypoint"))
                else "Leave it out here, and give the whole address under [mirrors] in envkit's config.",
            )
