"""An image's Python packages, with what each requires."""

from dataclasses import dataclass

from envkit.model.lock import Lock
from envkit.model.platforms import Cpu
from envkit.model.requirement_chains import require_graph, requirement_graph


@dataclass(frozen=True)
class Node:
    name: str
    version: str
    requires: tuple[str, ...]
    requested: bool
    """Whether the definition names it."""


def tree(lock: Lock, cpu: Cpu) -> list[Node]:
    require_graph(lock)
    graph, requested = requirement_graph(lock, cpu), lock.stack.requested.get("wheel", ())
    return [
        Node(name, version, tuple(sorted(graph[name])), name in requested)
        for name, version in lock.python_versions(cpu).items()
    ]
