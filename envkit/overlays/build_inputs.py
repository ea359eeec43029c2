"""The files of a checkout that its build may read, so that an edit to any of them compiles it again.

That is every file but Python modules and documents, which count only if a build script leads to them.
"""

import ast
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path, PurePosixPath

from envkit.support.errors import InputError
from envkit.support.files import read_toml, sha256_file, sha256_json
from envkit.support.project_files import CODE

_ONLY_IF_NAMED = re.compile(r".*\.(pyi?|md|rst|ipynb|png|jpe?g|svg|pdf|log|out|err)")
_FIRST_SCRIPTS = re.compile(
    r"(.*/)?(CMakeLists\.txt|meson\.build|.*\.cmake)|setup\.(py|cfg)|pyproject\.toml|(hatch_|pdm_)?build\.py"
)
_SCRIPTS = re.compile(r"Makefile|.*\.(py|sh|mk)")
_OTHER_TOOLS = (
    "black",
    "coverage",
    "envkit",
    "isort",
    "mypy",
    "pylint",
    "pyright",
    "pytest",
    "ruff",
    "ty",
    "uv",
)
_MODULE_BY_NAME = re.compile(r"""(?:-m|attr|backend)["']?[\s,=:"']+([\w.]+)""")


def build_inputs(folder: Path, files: Iterable[Path], *, compiles: bool = True) -> dict[str, str]:
    """The sha256 of each, by its path in the folder. A build that `compiles` nothing reads what it names."""
    paths = {PurePosixPath(path.relative_to(folder)): path for path in files if path.is_file()}
    counted = _reached(paths)
    if compiles:
        counted |= {name for name in paths if not _ONLY_IF_NAMED.fullmatch(name.name)}
        # A script among C files, outside any package, is there to generate some.
        beside_code = {name.parent for name in paths if CODE.fullmatch(name.name) and name.parent.parts}
        generators = {folder for folder in beside_code if folder / "__init__.py" not in paths}
        counted |= {name for name in paths if name.parent in generators and name.suffix == ".py"}
    return {
        str(name): sha256_json(_text(paths[name]))
        if name.name == "pyproject.toml"
        else sha256_file(paths[name])
        for name in sorted(counted)
    }


def _text(path: Path) -> str:
    """Of a pyproject.toml, without the tables that no build reads."""
    if path.name != "pyproject.toml":
        return path.read_text(errors="replace")
    try:
        data = read_toml(path)
        tools = {key: table for key, table in data.get("tool", {}).items() if key not in _OTHER_TOOLS}
    except (InputError, AttributeError):
        return path.read_text(errors="replace")
    return json.dumps([data.get("build-system"), data.get("project"), tools], default=str)


def _reached(paths: Mapping[PurePosixPath, Path]) -> set[PurePosixPath]:
    """The build scripts, with the files that they name and the modules that they import, and so on."""
    by_word: dict[str, list[PurePosixPath]] = {}
    by_module: dict[str, list[PurePosixPath]] = {}
    for name in paths:
        by_word.setdefault("make" if str(name) == "Makefile" else name.name, []).append(name)
        for module in _module_names(name, paths) if name.suffix == ".py" else ():
            by_module.setdefault(module, []).append(name)
    scripts = [name for name in paths if _FIRST_SCRIPTS.fullmatch(str(name))]
    found = set(scripts)
    for script in scripts:
        text = _text(paths[script])
        named = [name for word in set(re.findall(r"[\w.+-]+", text)) for name in by_word.get(word, ())]
        for suffix in set(re.findall(r"\*(\.\w+)", text)):
            found.update(name for name in paths if name.suffix == suffix)
        modules = {
            *_MODULE_BY_NAME.findall(text),
            *(_imports(text, script) if script.suffix == ".py" else ()),
        }
        imported = [
            name for module in modules for it in _with_parents(module) for name in by_module.get(it, ())
        ]
        # A script that names an __init__.py reads a version from it, and does not run it.
        runs = [name for name in named if _SCRIPTS.fullmatch(name.name) and name.name != "__init__.py"]
        runs += imported if script.suffix != ".toml" else []
        found.update(named, imported)
        scripts += set(runs).difference(scripts)
    return found


def _module_names(name: PurePosixPath, paths: Mapping[PurePosixPath, Path]) -> Iterator[str]:
    """What it is imported as from the top, and from each folder above it that is no package."""
    parts = name.parent.parts if name.name == "__init__.py" else name.with_suffix("").parts
    for start in range(len(parts)):
        if not start or PurePosixPath(*parts[:start], "__init__.py") not in paths:
            yield ".".join(parts[start:])


def _with_parents(module: str) -> Iterator[str]:
    parts = module.split(".")
    return (".".join(parts[: end + 1]) for end in range(len(parts)))


def _imports(text: str, script: PurePosixPath) -> Iterator[str]:
    try:
        nodes = list(ast.walk(ast.parse(text.removeprefix("\ufeff"))))
    except (SyntaxError, ValueError):
        # It may be written for a newer Python than envkit's.
        yield from re.findall(r"(?m)^\s*(?:from|import)\s+([\w.]+)", text)
        return
    for node in nodes:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            package = script.parts[: -node.level] if node.level else ()
            yield from (".".join(filter(None, (*package, node.module, it.name))) for it in node.names)
