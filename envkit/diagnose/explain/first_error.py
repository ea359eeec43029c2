"""The first line of a log that states an error, for when no known cause fits."""

from dataclasses import dataclass

from envkit.diagnose.explain.first_failure import FirstFailure, Processes
from envkit.diagnose.explain.lines import Line, lines_with
from envkit.diagnose.explain.text import Block, excerpt


@dataclass(frozen=True)
class FirstError:
    rank: int | None
    node: str | None
    task: int | None
    line: str
    line_number: int


class Errors:
    """Keeps the first line of each kind. A logged error counts less, since programs carry on after those."""

    _KINDS = ("errors", "logged-errors")

    def __init__(self) -> None:
        self._first: dict[str, Line] = {}

    def read(self, block: Block) -> None:
        for line in [] if self._KINDS[0] in self._first else lines_with("error-cues", block, 0):
            kind = next((kind for kind in self._KINDS if line.find(kind)), None)
            if kind and not any(map(line.find, ("echoes", "exits", "stopping", "source-code"))):
                self._first.setdefault(kind, line)

    def first_error(self, processes: Processes, failure: FirstFailure | None) -> FirstError | None:
        line = next((self._first[kind] for kind in self._KINDS if kind in self._first), None)
        if failure and failure.how == "failed" and (line is None or processes.shows_its_error):
            return FirstError(failure.rank, failure.node, failure.task, failure.line, failure.line_number)
        if line is None:
            return None
        who = processes.completed(line.speaker)
        return FirstError(who.rank, who.node, who.task, excerpt(line.text.encode()), line.number)
