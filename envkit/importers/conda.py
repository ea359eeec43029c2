"""A conda environment.yml. Its Python packages are taken from the index instead."""

from pathlib import Path
from typing import Any

import yaml
from pydantic import Field

from envkit.importers import words
from envkit.importers.conda_packages import note_channels, parse_spec, take_packages
from envkit.importers.draft import Draft
from envkit.importers.importer import Given, Importer
from envkit.importers.requirements import RequirementsReader
from envkit.importers.variables import take_variable
from envkit.model.foreign import Foreign
from envkit.model.platforms import NAMES
from envkit.support.errors import InputError
from envkit.support.files import MIB


class Pip(Foreign):
    pip: tuple[str, ...] | str


class Environment(Foreign):
    channels: tuple[str, ...] = ()
    platforms: tuple[str, ...] = ()
    dependencies: tuple[str | Pip, ...]
    variables: dict[str, str] = Field(default_factory=dict)


class _Loader(yaml.BaseLoader):
    """Keeps every value as text, so that 3.10 stays 3.10. Aliases could multiply a small file without end."""

    def compose_node(self, parent: Any, index: Any) -> Any:
        if self.check_event(yaml.AliasEvent):
            raise yaml.YAMLError(f"line {self.line + 1}: aliases are not read")
        return super().compose_node(parent, index)


def _read(given: Given, draft: Draft) -> None:
    path, file = given.path, Environment.parse(_load(given.text, given.path), given.path)
    names = [word.lower() for word in file.platforms]
    draft.target.suggest_platforms((cpu for cpu in NAMES if NAMES[cpu].conda in names), "conda's platforms")
    with draft.under("channels"):
        note_channels(file.channels, draft)
    specs = []
    for text in (item for item in file.dependencies if isinstance(item, str) and item):
        line = draft.line_of(path, "dependencies", text)
        specs.append(parse_spec(text, f"{path}, line {line}")._replace(line=line))
    from_conda = take_packages(specs, path, draft)
    reader = RequirementsReader(draft)
    for item in (item for item in file.dependencies if isinstance(item, Pip)):
        for text in filter(None, [item.pip] if isinstance(item.pip, str) else item.pip):
            line = draft.line_of(path, "dependencies", "pip", text)
            with draft.at(path, line):
                reader.line(text, path.parent, f"{path}, line {line}", draft.dependencies)
    # pip runs last, so its version is the one that ends up installed.
    draft.add_unless_named(from_conda)
    for name, value in file.variables.items():
        with draft.under("variables", name):
            take_variable(name, value.replace(f"${name}", words.reference(name)), draft)


def _recognises(given: Given) -> bool:
    return given.name.endswith((".yml", ".yaml")) or "dependencies:" in map(str.lower, given.lines[:50])


IMPORTER = Importer("a conda environment file", ("environment.yml", "environment.yaml"), _recognises, _read)


def _load(text: str, path: Path) -> dict[str, Any]:
    if len(text) > MIB:
        raise InputError(f"{path} is larger than the limit of 1 MiB.")
    try:
        data = yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise InputError(
            f"{path} is not valid YAML: line {line}: {error.problem}.", remedy="Mend that line."
        ) from None
    except yaml.YAMLError as error:
        raise InputError(f"{path} is not valid YAML: {str(error).splitlines()[0]}.") from None
    except RecursionError:
        raise InputError(f"{path} nests too deeply.") from None
    if not isinstance(data, dict) or "dependencies" not in map(str.lower, map(str, data)):
        raise InputError(f"{path} is no conda environment: it has no `dependencies` list.")
    return {key: value for key, value in data.items() if value != ""}
