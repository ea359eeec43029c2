"""Quotes and variables in the words of a shell command or a Dockerfile instruction. Nothing is run."""

import re
from collections.abc import Mapping

from envkit.support.errors import InputError

UNKNOWN = "\ue000"
"""Marks text whose value only a running shell would know. It is a character of no alphabet."""
MAX_VALUE = 1 << 16

_VARIABLE = (
    r"\$(?:[A-Za-z_]\w*|\{(?:[^{}$]|\$(?!\{)|\$\{[^{}]*\})*\}|\((?:[^()]|\([^()]*\))*\)|[\d@*#?$(])|`[^`]*`"
)
_IN_QUOTES = re.compile(rf'\\[$`"\\\n]|{_VARIABLE}')
_PIECE = re.compile(rf"""'[^']*'|"(?:[^"\\]|\\.)*"|\\.|{_VARIABLE}|\s+|[^\s'"\\$`]+|.""", re.DOTALL)


def reference(name: str) -> str:
    """What a variable with no known value expands to."""
    return f"{UNKNOWN}${name}"


def expand(text: str, variables: Mapping[str, str]) -> str:
    """One word, with its white space kept."""
    return _limited("".join(_value(piece, variables) for piece in _PIECE.findall(text)))


def split(text: str, variables: Mapping[str, str], *, split_values: bool = True) -> list[str]:
    """A shell also splits the value of a variable that is not in quotes. Docker's ENV and ARG do not."""
    words: list[list[str]] = [[]]
    for piece in _PIECE.findall(text):
        value = _value(piece, variables)
        if piece.isspace() or (split_values and piece.startswith("$") and UNKNOWN not in value):
            first, *others = re.split(r"\s+", value)
            words[-1] += [first] if first else []
            words += [[other] if other else [] for other in others]
        elif piece != "\\\n":
            words[-1].append(value)
    return [_limited("".join(pieces)) for pieces in words if pieces]


def _limited(value: str) -> str:
    """A few lines that each double a variable would otherwise fill the memory."""
    if len(value) > MAX_VALUE:
        raise InputError(f"A word grows longer than the limit of {MAX_VALUE} characters.")
    return value


def _value(piece: str, variables: Mapping[str, str]) -> str:
    if len(piece) == 1:
        return piece
    if piece[0] == "'":
        return piece[1:-1]
    if piece[0] == '"':
        return _IN_QUOTES.sub(lambda found: _value(found[0], variables), piece[1:-1])
    if piece[0] == "\\":
        return piece[1:].strip("\n")
    if piece[0] in "$`":
        return _substituted(piece, variables)
    return piece


def _substituted(piece: str, variables: Mapping[str, str]) -> str:
    found = re.fullmatch(r"\$(\w+|[@*])|\$\{(\w+|[@*])(.*)\}", piece, re.DOTALL)
    if not found:
        return variables.get(piece, f"{UNKNOWN}$(...)")
    name, modifier = found[1] or found[2], found[3] or ""
    value = variables.get(name)
    if choice := re.fullmatch(r"(:?)([-=+?])(.*)", modifier, re.DOTALL):
        is_set = bool(value) if choice[1] else value is not None
        if choice[2] == "+":
            # `${PATH:+:$PATH}` extends a value that the base image has.
            return expand(choice[3], variables) if is_set or name.endswith("PATH") else ""
        if not is_set and choice[2] != "?" and not name.endswith("PATH"):
            return expand(choice[3], variables)
        modifier = ""
    if value is None:
        return reference(name)
    if replacement := re.fullmatch(r"(//?)\\?([\w.-]+)/?([\w.-]*)", modifier):
        return value.replace(replacement[2], replacement[3], -1 if replacement[1] == "//" else 1)
    if modifier in ("%.*", "%%.*"):
        return value.rsplit(".", 1)[0] if modifier == "%.*" else value.partition(".")[0]
    return reference(name) if modifier else value
