"""The requirements that a setup.cfg or a setup.py states. No code is run."""

import ast
import configparser
from dataclasses import dataclass, field
from pathlib import Path

from packaging.markers import InvalidMarker
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from envkit.importers.draft import Draft
from envkit.importers.requirements import RequirementsReader, logical_lines
from envkit.model.foreign import only_where, parse_requirement
from envkit.model.pyproject import Lists
from envkit.resolve.setup_script import setup_arguments
from envkit.support.errors import InputError
from envkit.support.files import read_text


@dataclass
class Declared:
    name: str = ""
    requires_python: str = ""
    lists: Lists = field(default_factory=dict)
    """The empty name is absent if only running the build can tell the dependencies."""


def read_setup(script: Path, draft: Draft) -> Declared:
    """Reads `script` and the setup.cfg beside it. Either may be missing."""
    declared = Declared()
    if config := next((path for path in script.parent.iterdir() if path.name.lower() == "setup.cfg"), None):
        with draft.at(config):
            _read_config(config, declared, draft)
    if script.is_file():
        with draft.at(script):
            _read_script(script, declared, draft)
    return declared


def _read_config(path: Path, declared: Declared, draft: Draft) -> None:
    parser = configparser.ConfigParser(interpolation=None, strict=False)
    try:
        parser.read_string(read_text(path), path.name)
    except configparser.Error as error:
        raise InputError(f"{path} is not valid: {' '.join(str(error).split())}") from None
    sections = {name.lower(): dict(parser[name]) for name in parser.sections()}
    options = {key.replace("-", "_"): value for key, value in sections.get("options", {}).items()}
    declared.name = sections.get("metadata", {}).get("name", "")
    declared.requires_python = options.get("python_requires", "")
    texts = dict(sections.get("options.extras_require", {}))
    if "install_requires" in options:
        texts[""] = options["install_requires"]
    for extra, text in texts.items():
        into = declared.lists.setdefault(canonicalize_name(extra), [])
        if text.strip().startswith("file:"):
            for name in text.strip().removeprefix("file:").split(","):
                RequirementsReader(draft).read(path.parent / name.strip(), into)
        else:
            into += _parse(text, path)


def _read_script(path: Path, declared: Declared, draft: Draft) -> None:
    source = read_text(path)
    written, (values, partial) = _keywords(source, path), setup_arguments(source)
    texts = {key: value for key, value in values.items() if isinstance(value, str)}
    declared.name = texts.get("name", declared.name)
    declared.requires_python = texts.get("python_requires", declared.requires_python)
    for key in ("install_requires", "extras_require", "dependency_links"):
        if key not in values:
            continue
        line = written[key].lineno if key in written else draft.line_of(path, key)
        origin = f"{path}, line {line}"
        with draft.at(path, line):
            if key == "extras_require":
                _take_extras(values[key], origin, declared, draft)
            elif key == "dependency_links":
                if values[key] != []:
                    draft.left_out(key, "pip ignores it too. Give those packages entries under [sources].")
            elif _is_text(values[key]) and (values[key] or key not in partial):
                declared.lists[""] = _parse(values[key], origin)
            else:
                _take_named_file(written.get(key), source, path.parent, declared, draft)
                continue
            if key in partial:
                draft.left_out(f"changes to {key}", "other code may add to it, and that code is not run.")


def _keywords(source: str, path: Path) -> dict[str | None, ast.keyword]:
    """Where the file gives each keyword argument."""
    try:
        return {node.arg: node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.keyword)}
    except SyntaxError as error:
        raise InputError(f"{path}, line {error.lineno or 1} is not valid Python: {error.msg}.") from None
    except (ValueError, RecursionError, MemoryError):
        raise InputError(f"{path} is not valid Python, or nests too deeply.") from None


def _take_named_file(
    keyword: ast.keyword | None, source: str, folder: Path, declared: Declared, draft: Draft
) -> None:
    """Code that computes `install_requires` nearly always reads a requirements file."""
    nodes = ast.walk(keyword) if keyword else ()
    files = _named_files([str(node.value) for node in nodes if isinstance(node, ast.Constant)], folder)
    if not files and "requirements.txt" in source:
        files = _named_files(["requirements.txt"], folder)
    declared.lists.pop("", None)
    if len(files) == 1:
        draft.changed(
            "install_requires", f"code computes it, so it is taken to be what {files[0].name} lists."
        )
        RequirementsReader(draft).read(files[0], declared.lists.setdefault("", []))


def _named_files(texts: list[str], folder: Path) -> list[Path]:
    names = {
        text for text in texts if text.endswith((".txt", ".in")) and text.isprintable() and len(text) < 200
    }
    paths = (base / name for name in sorted(names) for base in (folder, folder / "requirements"))
    return [path for path in paths if path.is_file()]


def _take_extras(extras: object, origin: str, declared: Declared, draft: Draft) -> None:
    if not isinstance(extras, dict):
        draft.left_out("extras_require", "only running the file can tell what it holds.")
        return
    for key, texts in extras.items():
        extra, _, marker = str(key).partition(":")
        if not _is_text(texts):
            draft.left_out(f"extra {extra}", "only running the file can tell what it holds.")
        elif extra or "" in declared.lists:
            try:
                requirements = [only_where(requirement, marker) for requirement in _parse(texts, origin)]
            except InvalidMarker:
                raise InputError(f"{origin}: '{marker}' is no marker.") from None
            declared.lists.setdefault(canonicalize_name(extra), []).extend(requirements)


def _is_text(value: object) -> bool:
    return isinstance(value, str) or (
        isinstance(value, list) and all(isinstance(item, str) for item in value)
    )


def _parse(value: str | list[str], origin: object) -> list[Requirement]:
    text = value if isinstance(value, str) else "\n".join(value)
    return [parse_requirement(line, origin) for _, line in logical_lines(text)]
