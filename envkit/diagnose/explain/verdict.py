"""From the signs in a log to its likeliest causes."""

import functools
import gzip
import io
import zlib
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import IO, cast

from envkit.diagnose.causes import catalogue
from envkit.diagnose.explain.first_error import Errors, FirstError
from envkit.diagnose.explain.first_failure import FirstFailure, Processes, name_of
from envkit.diagnose.explain.signs import all_signs, signs, spans
from envkit.diagnose.explain.text import Block, blocks
from envkit.support.errors import InputError

CONVINCING = 50
"""A cause with a lower score is named only as an alternative to one that reaches this."""
PROOF = 85
"""A lower score does not count if the log goes on to end in success."""
MAX_CAUSES = 3
MAX_LINES = 6

Quote = dict[int, str]


@dataclass(frozen=True)
class Explanation:
    cause: str
    reason: str
    remedy: str
    lines: tuple[str, ...]
    """The lines of the log that show it, without colours or credentials, and shortened if long."""
    line_numbers: tuple[int, ...]


@dataclass(frozen=True)
class Diagnosis:
    causes: list[Explanation]
    """At most three, likeliest first. Empty if the log shows no known one."""
    first_failure: FirstFailure | None
    """In the log of a parallel job, the process that failed first."""
    first_error: FirstError | None = None
    """Only if there are no causes."""

    def text(self) -> str:
        """As `envkit explain` prints it."""
        parts = []
        error = None if self.causes else self.first_error
        if (first := self.first_failure) and not (error and error.line_number == first.line_number):
            parts.append(f"first: {first.sentence()}\n  {first.line_number:>6} | {first.line}")
        if error:
            who = name_of(error.rank, error.task, error.node)
            heading = f"unknown: envkit knows no cause for the first error{f', from {who}' if who else ''}."
            parts.append(f"{heading}\n  {error.line_number:>6} | {error.line}")
        elif not self.causes:
            parts.append("unknown: the log shows no cause that envkit knows, and no error of a process.")
        for position, found in enumerate(self.causes):
            lines = [f"{'or' if position else 'cause'}: {found.cause}", f"  {found.reason}"]
            lines += [f"  {n:>6} | {line}" for n, line in zip(found.line_numbers, found.lines, strict=True)]
            parts.append("\n".join([*lines, f"  remedy: {found.remedy}"]))
        return "\n\n".join(parts)


def explain_log(path: Path | str) -> list[Explanation]:
    """At most three causes, likeliest first; none if the log shows no known one. Reads `.gz` too."""
    return diagnose_log(path).causes


def diagnose_log(path: Path | str) -> Diagnosis:
    """The causes of `explain_log`, and the rank and node that failed first."""
    try:
        with gzip.open(path) if str(path).lower().endswith(".gz") else open(path, "rb") as stream:
            return diagnose_stream(cast(IO[bytes], stream))
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(
            f"Cannot read {path}: {getattr(error, 'strerror', None) or error}.",
            remedy="Give the path of a log, or - for standard input.",
        ) from None


def explain_text(text: str) -> list[Explanation]:
    return explain_stream(io.BytesIO(text.encode(errors="replace")))


def explain_stream(stream: IO[bytes]) -> list[Explanation]:
    return diagnose_stream(stream).causes


def diagnose_stream(stream: IO[bytes]) -> Diagnosis:
    known, processes, errors = signs(), Processes(), Errors()
    seen: dict[int, Quote] = {}
    contexts: set[str] = set()
    block = None
    for block in blocks(stream):
        processes.read(block)
        errors.read(block)
        unseen = known.contexts.keys() - contexts
        contexts |= {name for name in unseen if any(spans(known.contexts[name], block))}
        excused = functools.cache(functools.partial(_harmless_places, block))
        for index, sign in enumerate(all_signs()):
            if index not in seen and contexts.isdisjoint(sign.unless):
                counting = (span for span in spans(sign.match, block) if span[0] not in excused())
                if span := next(counting, None):
                    seen[index] = block.quote(*span)
    if processes.has_several_nodes:
        contexts.add("several-nodes")
    success_line = _final_success(block) if block else 0
    first = None if success_line else processes.first_failure()
    if first and processes.explains_the_others:
        seen = {
            index: quote
            for index, quote in seen.items()
            if not all_signs()[index].secondary or first.line_number in quote
        }
    particular = {index: quote for index, quote in seen.items() if not all_signs()[index].general}
    causes = _rank(particular, contexts, success_line) or _rank(seen, contexts, success_line)
    return Diagnosis(causes, first, None if causes or success_line else errors.first_error(processes, first))


def _final_success(block: Block) -> int:
    """The line on which the log reports success, if no failure follows it."""
    success, failure = (
        max(spans(signs().contexts[name], block), default=(0, 0)) for name in ("succeeded", "failure")
    )
    return max(block.quote(*success)) if success > failure else 0


def _harmless_places(block: Block) -> set[int]:
    return {place for span in spans(signs().harmless, block) for place in range(*span)}


def _rank(seen: dict[int, Quote], contexts: set[str], success_line: int) -> list[Explanation]:
    evidence: dict[str, list[tuple[int, Quote]]] = defaultdict(list)
    for index, quote in seen.items():
        sign = all_signs()[index]
        if contexts.issuperset(sign.given) and contexts.isdisjoint(sign.unless):
            for cause, score in sign.causes.items():
                if score >= PROOF or min(quote) > success_line:
                    evidence[cause].append((score, quote))
    for found in evidence.values():
        found.sort(key=lambda item: -item[0])
    # Between equal scores the earlier line wins, since a failure comes before its consequences.
    order = sorted(evidence, key=lambda cause: (-evidence[cause][0][0], min(evidence[cause][0][1])))
    if not order or evidence[order[0]][0][0] < CONVINCING:
        return []
    return [_explanation(cause, [quote for _, quote in evidence[cause]]) for cause in order[:MAX_CAUSES]]


def _explanation(cause: str, quotes: list[Quote]) -> Explanation:
    lines: Quote = {}
    for quote in quotes:
        lines |= {number: line for number, line in quote.items() if number not in lines}
    numbers = tuple(sorted(list(lines)[:MAX_LINES]))
    entry = catalogue()[cause]
    return Explanation(cause, entry.reason, entry.remedy, tuple(lines[n] for n in numbers), numbers)
