"""What the shell's `test` answers, where its values are known."""

import operator
from collections.abc import Callable
from fnmatch import fnmatchcase

from envkit.importers.words import UNKNOWN

_NUMERIC = ("-eq", "-ne", "-lt", "-le", "-gt", "-ge")


def holds(given: list[str], is_there: Callable[[str], bool]) -> bool | None:
    """None if only a running shell can tell. `is_there` knows some of the files, and never all."""
    for joiners, deciding in ((("||", "-o"), True), (("&&", "-a"), False)):
        if at := next((at for at, word in enumerate(given) if word in joiners), 0):
            sides = holds(given[:at], is_there), holds(given[at + 1 :], is_there)
            return deciding if deciding in sides else None if None in sides else not deciding
    if any(UNKNOWN in word or word in ("(", ")") for word in given):
        return None
    match given:
        case ["!", *rest]:
            return None if (result := holds(rest, is_there)) is None else not result
        case ["-e" | "-f" | "-d", path]:
            return is_there(path) or None
        case ["-z", word]:
            return not word
        case ["-n", word] | [word] if not word.startswith("-"):
            return bool(word)
        case [left, "=" | "==" | "!=" as sign, right]:
            return fnmatchcase(left, right) != (sign == "!=")
        case [left, sign, right] if sign in _NUMERIC and left.isdecimal() and right.isdecimal():
            return bool(getattr(operator, sign[1:])(float(left), float(right)))
    return None
