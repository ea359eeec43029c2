"""Pieces of messages."""

import difflib
import re
import typing

_PLAINER = {
    r"Input should be a valid (tuple|list|set|frozenset)": "must be a list, in square brackets",
    r"Input should be a valid dictionary( or instance of \w+)?": "must be a table",
    r"Input should be a valid string": "must be text, in quotes",
    r"Input should be a valid integer(, [a-z ]+)?": "must be a whole number",
    r"Input should be a valid number(, [a-z ]+)?": "must be a number",
    r"Input should be a valid boolean(, [a-z ]+)?": "must be true or false",
    r"Input is not a valid path.*": "must be a path, in quotes",
    r"Input should be greater than or equal to": "must be at least",
    r"Input should be less than or equal to": "must be at most",
    r"String should match pattern .*": "has a character that is not allowed here, or is empty",
    r"(String|Tuple|List) should have at least 1 (character|item).*": "must not be empty",
    r"Field required": "is missing",
    r"(Input|String|Tuple|List) should": "must",
    r"Value error, ": "",
}


def plain_validation(message: str) -> str:
    """Pydantic speaks of Python's types. Users write TOML and options."""
    for pattern, plainer in _PLAINER.items():
        message = re.sub(pattern, plainer, message)
    return message


def did_you_mean(word: str, choices: typing.Iterable[str]) -> str:
    """A question to append to a message, or nothing if no choice is close."""
    close = difflib.get_close_matches(word.lower(), list(choices), n=1)
    return f" Did you mean '{close[0]}'?" if close else ""


def some(words: list[str], shown: int = 3) -> str:
    """The first few of a list that may be long."""
    rest = f" and {len(words) - shown} more" if len(words) > shown else ""
    return ", ".join(words[:shown]) + rest
