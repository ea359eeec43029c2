"""Which process of a parallel job failed first."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Literal

from envkit.diagnose.explain.lines import Line, Speaker, lines_with
from envkit.diagnose.explain.text import Block, excerpt

MAX_PROCESSES = 200_000
_TIME = re.compile(r"\b[EWIF](\d{3,4}) (\d\d:\d\d:\d\d[.\d]*)|\d{4}-(\d\d-\d\d)[T ](\d\d:\d\d:\d\d[.,\d]*)")


def name_of(rank: int | None, task: int | None, node: str | None) -> str:
    """Such as "rank 5 on nid0034". Empty if nothing is known."""
    who = f"rank {rank}" if rank is not None else f"task {task}" if task is not None else ""
    return f"{who or 'a process'} on {node}" if node else who


@dataclass(frozen=True)
class FirstFailure:
    rank: int | None
    node: str | None
    task: int | None
    """The label that `srun --label` gave its lines. Under torchrun, a task is a whole node."""
    how: Literal["failed", "silent", "waited"]
    """`silent`: the others waited, and this one did not. `waited`: it was the first to give up waiting."""
    line: str
    line_number: int

    def sentence(self) -> str:
        who = name_of(self.rank, self.task, self.node) or "a process"
        return {
            "failed": f"{who} failed first.",
            "silent": f"{who} reported nothing while the other ranks waited, so it probably hung or died.",
            "waited": f"{who} was the first to give up waiting. The log does not show for which rank.",
        }[self.how]


class _Kind(IntEnum):
    """From the surest sign of a first failure to the least sure."""

    OWN = 0
    COMMUNICATION = 1
    UNLABELLED = 2
    """A traceback that names no rank. A program may print one and carry on."""
    EXIT = 3
    WAITING = 4


@dataclass(frozen=True)
class _Event:
    kind: _Kind
    speaker: Speaker
    line_number: int
    line: str
    time: tuple[int, str] | None


@dataclass
class Processes:
    """Reads a log block by block, and keeps only the first event of each kind from each process."""

    events: dict[tuple[object, ...], _Event] = field(default_factory=dict)
    nodes: dict[tuple[str, int], str] = field(default_factory=dict)
    """("rank", 5) or ("task", 1), to the name of its node."""
    size: int = 0
    summaries: list[tuple[Speaker, int | None]] = field(default_factory=list)
    """The processes that torchrun's closing report lists, each with the task that printed it."""
    _names: set[str] = field(default_factory=set)
    _host: str | None = None
    _in_traceback: set[tuple[object, ...]] = field(default_factory=set)
    _is_stopping: bool = False
    _has_launcher: bool = False
    _has_waited: bool = False
    _last_line: int = 0

    def read(self, block: Block) -> None:
        for line in lines_with("cues", block, self._last_line):
            if len(self.events) < MAX_PROCESSES:
                self._last_line = line.number
                self._read_line(line)

    @property
    def has_several_nodes(self) -> bool:
        return len(self._names) > 1

    def _read_line(self, line: Line) -> None:
        speaker, text = line.speaker, line.text
        if speaker.node and "NCCL" in text and not self.has_several_nodes:
            self._names.add(speaker.node.partition(".")[0])
        if self._note_place(speaker, line):
            return
        self._has_launcher = self._has_launcher or "local_rank" in text or "elastic" in text
        if "traceback (most recent" in text.lower():
            self._in_traceback.add(speaker.identity)
        elif line.find("stopping"):
            self._is_stopping = True
        elif report := line.find("deaths"):
            self._note_report(_Kind.OWN, report, speaker, line)
        elif report := line.find("exits"):
            self._note_report(_Kind.EXIT, report, speaker, line)
        elif not self._is_stopping and (kind := self._kind(speaker, line)) is not None:
            self._add(kind, speaker, line.number, text)

    def _note_place(self, speaker: Speaker, line: Line) -> bool:
        """True if the line says nothing else."""
        if place := line.find("places"):
            # A smaller communicator numbers its ranks from 0 again.
            if (size := int(place["size"][:9])) > self.size:
                self.size = size
                self.nodes = {key: node for key, node in self.nodes.items() if key[0] != "rank"}
            speaker = speaker.with_groups(place) if size == self.size else speaker
        for kind, number in (("rank", speaker.rank), ("task", speaker.task)):
            if speaker.node and number is not None:
                self.nodes.setdefault((kind, number), speaker.node)
        if found := line.find("report"):
            listed = Speaker().with_groups(found)
            self._host = listed.node or self._host
            if listed.rank is not None:
                self.summaries.append((listed._replace(node=self._host), speaker.task))
            if listed.rank is not None and self._host:
                self.nodes.setdefault(("rank", listed.rank), self._host)
        return bool(place or found)

    def _note_report(self, kind: _Kind, report: re.Match[str], speaker: Speaker, line: Line) -> None:
        subject = Speaker().with_groups(report)
        if subject.task is not None and subject.node:
            self.nodes[("task", subject.task)] = subject.node
        if subject.task is None and subject.rank is None:
            subject = speaker.with_groups(report)
        if not self._is_stopping or "out of memory" in line.text.lower():
            self._add(kind, subject, line.number, line.text)

    def _kind(self, speaker: Speaker, line: Line) -> _Kind | None:
        if line.find("waiting"):
            return _Kind.WAITING if line.find("between-ranks") and "[W" not in line.text else None
        if not line.find("exceptions") or line.find("source-code"):
            return None
        is_labelled, has_traceback = "[rank" in line.text.lower(), speaker.identity in self._in_traceback
        self._in_traceback.discard(speaker.identity)
        if line.find("echoes") or not (has_traceback or is_labelled or "what()" in line.text):
            return None
        is_of_network = line.find("communication") is not None
        if is_labelled and is_of_network:
            return _Kind.COMMUNICATION
        if is_labelled and has_traceback:
            return _Kind.OWN
        return None if is_of_network and self._has_waited else _Kind.UNLABELLED

    def _add(self, kind: _Kind, speaker: Speaker, number: int, line: str) -> None:
        # What a process says after it has lost a peer follows from that.
        if (_Kind.WAITING, *speaker.identity) in self.events and speaker != Speaker():
            return
        self._has_waited = self._has_waited or kind == _Kind.WAITING
        found = _TIME.search(line[:200])
        time = (int((found[1] or found[3]).replace("-", "")), found[2] or found[4]) if found else None
        self.events.setdefault((kind, *speaker.identity), _Event(kind, speaker, number, line, time))

    def first_failure(self) -> FirstFailure | None:
        """None for a log with no failure, or with no sign of which process failed."""
        if (event := self._first_event()) is None:
            return None
        speaker, line = self.completed(event.speaker), excerpt(event.line.encode())
        if event.kind == _Kind.WAITING and (silent := next(self._silent_ranks(), None)) is not None:
            return FirstFailure(
                silent, self.nodes.get(("rank", silent)), None, "silent", line, event.line_number
            )
        if speaker.rank is None and speaker.task is None and speaker.node is None:
            return None
        how: Literal["waited", "failed"] = "waited" if event.kind == _Kind.WAITING else "failed"
        return FirstFailure(speaker.rank, speaker.node, speaker.task, how, line, event.line_number)

    @property
    def explains_the_others(self) -> bool:
        """Whether one process failed for a reason of its own, so that the others' timeouts are effects."""
        event = self._first_event()
        return event is not None and event.kind == _Kind.OWN

    @property
    def shows_its_error(self) -> bool:
        """Whether the first failure is a process's own message, and not a launcher's report of its exit."""
        event = self._first_event()
        return event is not None and event.kind != _Kind.EXIT

    def _first_event(self) -> _Event | None:
        events = list(self.events.values())
        if not any(event.kind != _Kind.UNLABELLED for event in events) and not self._is_stopping:
            return None
        # Once torch labels the ranks' lines, it labels every traceback that ends a rank.
        if any("[rank" in event.line for event in events):
            events = [event for event in events if event.kind != _Kind.UNLABELLED]
        # A launcher's report comes after the timeouts of the processes that it reports.
        waited = min((event.line_number for event in events if event.kind == _Kind.WAITING), default=None)
        if waited is not None:
            late = (_Kind.EXIT, _Kind.COMMUNICATION)
            events = [event for event in events if event.kind not in late or event.line_number < waited]
        if not events:
            return None
        kind = min(event.kind for event in events)
        events = [event for event in events if event.kind == kind]
        # The outputs of the nodes may be joined in any order, so times decide where all lines have one.
        if all(event.time for event in events):
            return min(events, key=lambda event: (event.time, event.line_number))
        return min(events, key=lambda event: event.line_number)

    def completed(self, speaker: Speaker) -> Speaker:
        """With the rank and node that other lines give it."""
        if speaker.rank is None and self.summaries:
            # torchrun lists the process that it saw fail first at the end of its report.
            listed = [
                found
                for found, task in self.summaries
                if speaker.local in (None, found.local)
                and speaker.task in (None, task)
                and speaker.node in (None, found.node)
            ]
            if listed and (len(listed) == 1 or len({found.node for found in listed}) == 1):
                speaker = listed[-1]._replace(task=speaker.task)
        elif speaker.rank is None and not self._has_launcher and self._tasks_are_ranks():
            speaker = speaker._replace(rank=speaker.task)
        keys = (("rank", speaker.rank), ("task", speaker.task), ("task", speaker.rank))
        known = [
            self.nodes.get((kind, n))
            for kind, n in keys[: 3 if self._tasks_are_ranks() else 2]
            if n is not None
        ]
        return speaker._replace(node=speaker.node or next(filter(None, known), None))

    def _tasks_are_ranks(self) -> bool:
        speakers = (event.speaker for event in self.events.values())
        return not self._has_launcher and all(s.rank is None or s.task in (None, s.rank) for s in speakers)

    def _silent_ranks(self) -> Iterator[int]:
        """Those that did not wait, if they are few. If many did not, they were stopped before they could."""
        waiting = {event.speaker.rank for event in self.events.values() if event.kind == _Kind.WAITING}
        ranks = {rank for rank in waiting if rank is not None}
        known_size = max([self.size, *((speaker.rank or 0) + 1 for speaker, _ in self.summaries)])
        size = max(known_size, max(ranks, default=0) + 1)
        if ranks and size - len(ranks) <= max(1, size // 16) and (known_size or len(ranks) > 2):
            yield from (rank for rank in range(size) if rank not in ranks)
