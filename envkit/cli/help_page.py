"""A command's help, as data for the manual and as text for `--help`."""

import inspect
from dataclasses import dataclass
from typing import Any

from envkit.cli import style
from envkit.cli.commands import EXAMPLES

COMMON = "Common options"
_GROUPS = {
    "Inside the container": "--runner --runtime --bind --env --editable --with --pwd --snapshot",
    "On a cluster": "--slurm --site --scheduler --nodes --gpus-per-node --cpus-per-node --network --launch "
    "--account --queue --time --directive --filesystems",
}
_ORDER = ("Commands", "Arguments", "Options", *_GROUPS, COMMON)
_NAME_WIDTH, _WIDEST = 26, 100


@dataclass(frozen=True)
class HelpPage:
    usage: str
    paragraphs: list[str]
    sections: dict[str, list[tuple[str, str]]]
    """Under each title, what to type and what it means."""
    examples: list[str]


def help_page(name: str, command: Any) -> HelpPage:
    """`command` is Typer's, and `name` is what follows `envkit`, such as `cache prune`."""
    sections: dict[str, list[tuple[str, str]]] = {title: [] for title in _ORDER}
    for word, subcommand in getattr(command, "commands", {}).items():
        sections["Commands"].append((word, _paragraphs(subcommand)[0]))
    for parameter in command.params:
        if not parameter.hidden:
            sections[_section(parameter)].append((_spelling(parameter), _meaning(parameter)))
    needed = [_spelling(it) for it in command.params if it.param_type_name == "option" and it.required]
    words = ["COMMAND"] if sections["Commands"] else [word for word, _ in sections["Arguments"]]
    return HelpPage(
        " ".join([f"envkit {name} [OPTIONS]", *needed, *words]),
        _paragraphs(command),
        {title: rows for title, rows in sections.items() if rows},
        [f"envkit {example}" for example in EXAMPLES[name]],
    )


def help_text(name: str, command: Any) -> str:
    page, width = help_page(name, command), min(style.columns() or 80, _WIDEST)
    blocks = [style.wrap(paragraph, width) for paragraph in page.paragraphs]
    blocks.append(f"{style.paint('Usage:', 'green')} {page.usage}")
    indent = " " * _NAME_WIDTH
    for title, rows in page.sections.items():
        lines = [style.paint(f"{title}:", "green")]
        for typed, meaning in rows:
            text, used = style.wrap(meaning, width, indent, indent), len(typed) + 2
            lines.append(
                f"  {style.paint(typed, 'cyan')}" + (text[used:] if used + 2 <= _NAME_WIDTH else f"\n{text}")
            )
        blocks.append("\n".join(lines))
    blocks.append("\n  ".join([style.paint("Examples:", "green"), *page.examples]))
    return "\n\n".join(blocks)


def _paragraphs(command: Any) -> list[str]:
    return [" ".join(text.split()) for text in inspect.cleandoc(command.help).split("\n\n")]


def _section(parameter: Any) -> str:
    if parameter.param_type_name == "argument":
        return "Arguments"
    groups = (title for title, names in _GROUPS.items() if parameter.opts[0] in names.split())
    return parameter.rich_help_panel or next(groups, "Options")


def _spelling(parameter: Any) -> str:
    if parameter.param_type_name == "argument":
        name = str(parameter.metavar)
        return name if parameter.required or name.startswith("[") else f"[{name}]"
    names = ", ".join(sorted([*parameter.opts, *parameter.secondary_opts], key=lambda it: it[1] == "-"))
    return names if parameter.is_flag else f"{names} {parameter.metavar or parameter.opts[0][2:].upper()}"


def _meaning(parameter: Any) -> str:
    parts = [parameter.help or ""]
    if parameter.param_type_name == "option" and not parameter.is_flag:
        if choices := [str(it.value) for it in parameter.shell_complete(None, "") if it.value]:
            parts.append(f"One of {', '.join(choices)}.")
        if parameter.default:
            parts.append(f"Default: {'this folder' if str(parameter.default) == '.' else parameter.default}.")
        if parameter.multiple and "repeat" not in parts[0].lower():
            parts.append("May be repeated.")
    return " ".join(parts)
