"""MkDocs's hook. It writes the references of commands, keys and causes from the code, as the site is built.

A page asks for one with a line such as `<!-- generated: commands -->`.
"""

import ast
import inspect
import itertools
import json
import os
import re
import typing
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from envkit.cli.commands import GROUPS
from envkit.cli.dispatch import load
from envkit.cli.help_page import COMMON, help_page
from envkit.diagnose.causes import Stage, catalogue
from envkit.model.config import Config, Site
from envkit.model.definition import Definition
from envkit.model.recipe import Recipe

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"
FILES = {"Definition": Definition, "Recipe": Recipe, "Config": Config, "Site": Site}
_TYPES = {"string": "text", "integer": "integer", "number": "number", "boolean": "boolean", "object": "table"}


def _text(text: str) -> str:
    """Outside backticks, Markdown would read these characters as markup."""
    pieces = re.split(r"(`[^`]*`)", " ".join(text.split()))
    pieces[::2] = [re.sub(r"[*|_]", r"\\\g<0>", it).replace("<", "&lt;") for it in pieces[::2]]
    pieces[::2] = [re.sub(r"(?<![\w-])--[a-z][a-z-]*", r"`\g<0>`", it) for it in pieces[::2]]
    return "".join(pieces)


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))


def _options(title: str, rows: Iterable[tuple[str, str]]) -> str:
    return _table((title, "Meaning"), ((f"`{typed}`", _text(meaning)) for typed, meaning in rows))


def commands() -> Iterator[str]:
    yield _options(COMMON, help_page("build", load("build")).sections[COMMON])
    for title, names in GROUPS.items():
        yield f"## {title}"
        for name in names:
            command = load(name)
            subcommands = {f"{name} {word}": it for word, it in getattr(command, "commands", {}).items()}
            for words, it in (subcommands or {name: command}).items():
                page = help_page(words, it)
                yield from (f"### envkit {words}", *map(_text, page.paragraphs), f"`{page.usage}`")
                yield "\n".join(["```sh", *page.examples, "```"])
                yield from (_options(name, rows) for name, rows in page.sections.items() if name != COMMON)


def meanings(model: type[BaseModel]) -> dict[str, str]:
    """Each key's docstring."""
    found = {}
    for base in reversed([it for it in model.__mro__ if it.__module__.startswith("envkit.")]):
        [body] = [node.body for node in ast.parse(inspect.getsource(base)).body]
        for node, after in itertools.pairwise(body):
            if isinstance(node, ast.AnnAssign) and isinstance(after, ast.Expr):
                found[node.target.id] = after.value.value
    return {name.replace("_", "-"): found.get(name, "") for name in model.model_fields}


def _models_in(annotation: Any) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in typing.get_args(annotation):
        yield from _models_in(argument)


def tables(model: type[BaseModel], path: str = "") -> Iterator[tuple[str, type[BaseModel]]]:
    """A file's tables, each with its name in TOML."""
    yield path, model
    model.model_rebuild()
    for name, field in model.model_fields.items():
        for inner in set(_models_in(field.annotation)) - set(FILES.values()):
            suffix = ".NAME" if typing.get_origin(field.annotation) is dict else ""
            yield from tables(inner, f"{path}.{name.replace('_', '-')}{suffix}".lstrip("."))


def _type(schema: dict[str, Any]) -> str:
    if "anyOf" in schema:
        return " or ".join(dict.fromkeys(_type(it) for it in schema["anyOf"] if it.get("type") != "null"))
    if "enum" in schema:
        return ", ".join(f"`{value}`" for value in schema["enum"])
    if schema.get("type") == "array":
        return f"list of {_type(schema['items'])}".replace("of table", "of tables")
    return _TYPES[schema.get("type", "object")]


def _keys_of(model: type[BaseModel]) -> Iterator[tuple[str, str, str]]:
    schema = model.model_json_schema()
    schema = schema.get("$defs", {}).get(model.__name__, schema)
    for key, meaning in meanings(model).items():
        stated, text = schema["properties"][key], _text(meaning)
        if key in schema.get("required", ()):
            text += " Required."
        elif (default := stated.get("default")) and not isinstance(default, dict):
            text += f" Default: `{json.dumps(default)}`."
        yield f"`{key}`", _type(stated), text


def keys() -> Iterator[str]:
    for title, file in FILES.items():
        for path, model in tables(file):
            yield f"### `{path}`" if path else f"## {title}"
            yield _text(model.__doc__ or "")
            yield _table(("Key", "Type", "Meaning"), _keys_of(model))


def causes() -> Iterator[str]:
    for stage in typing.get_args(Stage):
        yield "## Seen only in a log" if stage == "explain" else f"## Stopped by {stage}"
        for name, cause in sorted(catalogue().items()):
            if cause.stage == stage:
                yield from (f"### {name}", _text(cause.reason), f"**What to do.** {_text(cause.remedy)}")
                if cause.guard:
                    yield f"**What `{stage}` does.** {_text(cause.guard)}"


def expanded(markdown: str) -> str:
    parts = {"commands": commands, "keys": keys, "causes": causes}
    return re.sub(r"(?ms)^<!-- generated: (\w+) -->.*", lambda it: "\n\n".join(parts[it[1]]()), markdown)


def on_page_markdown(markdown: str, page: Any, **_: Any) -> str:
    def within_site(link: re.Match[str]) -> str:
        """The site has no copy of the repository's other files, so it names them."""
        target = Path(os.path.normpath(Path(page.file.abs_src_path).parent / link[2]))
        return link[0] if target.is_relative_to(DOCS) else f"{link[1]} (`{target.relative_to(ROOT)}`)"

    return expanded(re.sub(r"\[([^\]]*)\]\((\.\./[^)#]*)[^)]*\)", within_site, markdown))


def on_config(config: Any) -> None:
    """A page that `nav` does not list goes last in the section of its folder."""
    for section in (it for it in config.nav if isinstance(it, dict)):
        [(title, listed)] = section.items()
        if isinstance(listed, list):
            pages = (str(page.relative_to(DOCS)) for page in sorted(DOCS.glob(f"{title.lower()}/*.md")))
            listed += [page for page in pages if page not in listed]
