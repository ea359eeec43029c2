"""envkit tree"""

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Annotated

import typer

from envkit.api.stack import Stack
from envkit.cli.terminal import EnvironmentOption, JsonFlag, PlatformOption, StackArgument, report
from envkit.upkeep.tree import Node


def command(
    stack: StackArgument,
    depth: Annotated[int | None, typer.Option(min=0, metavar="N", help="Draw only so many levels.")] = None,
    platform: PlatformOption = None,
    as_json: JsonFlag = False,
    environment: EnvironmentOption = None,
) -> None:
    """Show the image's Python packages, each above those that it requires."""
    nodes = Stack.open(stack, environment=environment).tree(platform=platform)
    report({"packages": list(map(asdict, nodes))}, as_json, *_lines(nodes, depth))


def _lines(nodes: Sequence[Node], depth: int | None) -> Iterator[str]:
    by_name, drawn = {node.name: node for node in nodes}, set[str]()

    def draw(node: Node, branch: str, indent: str, level: int) -> Iterator[str]:
        is_repeat = bool(node.requires) and node.name in drawn
        yield f"{branch}{node.name} {node.version}{' (see above)' if is_repeat else ''}"
        if not is_repeat and level != depth:
            drawn.add(node.name)
            for name in node.requires:
                mark, below = ("└── ", "    ") if name == node.requires[-1] else ("├── ", "│   ")
                yield from draw(by_name[name], indent + mark, indent + below, level + 1)

    required = {name for node in nodes for name in node.requires}
    for node in nodes:
        if node.requested or node.name not in required:
            yield from draw(node, "", "", 0)
