"""What `conda list` prints: its table, its `--export` form, or the URLs of `--explicit`."""

import re

from envkit.importers.conda_packages import Spec, parse_spec, take_packages
from envkit.importers.draft import Draft
from envkit.importers.foreign import NothingToImport
from envkit.importers.importer import Given, Importer
from envkit.importers.requirements import logical_lines
from envkit.model.foreign import parse_requirement, scrub
from envkit.model.platforms import NAMES
from envkit.support.errors import InputError

_HEADING = re.compile(r"^\s*(#\s*name\s+version\s+build|@explicit\s*$)", re.IGNORECASE | re.MULTILINE)
_EXPORTED = re.compile(r"(\S+::)?[\w.+-]+=\d[\w.!+*-]*(=[\w.+*-]+)?")
_PACKAGE_FILE = re.compile(r"\S*/([^/]+)-([^-/]+)-([^-/]+)\.(?:conda|tar\.bz2)(#\S*)?", re.I)


def _recognises(given: Given) -> bool:
    """One `name=1.0` among pip's lines is a slip, and is left for that importer to point at."""
    if given.toml or given.name.endswith((".py", ".sh", ".md", ".def")):
        return False
    exported = [line for line in given.lines if _EXPORTED.fullmatch(line)]
    return bool(_HEADING.search(given.text)) or 2 * len(exported) > len(given.lines)


def _read(given: Given, draft: Draft) -> None:
    text = given.text.lower()
    cpus = [cpu for cpu, names in NAMES.items() if re.search(rf"(platform:\s*|/){names.conda}\b", text)]
    draft.target.suggest_platforms(cpus, "conda's platform")
    specs = [
        _spec(line, f"{given.path}, line {number}")._replace(line=number)
        for number, line in logical_lines(given.text)
        if line.lower() != "@explicit"
    ]
    if not specs:
        raise NothingToImport(
            f"{given.path} names no packages.", remedy="Leave out --from to start from nothing."
        )
    from_conda = take_packages(
        [s for s in specs if not s.build.startswith(("pypi", "dev_"))], given.path, draft
    )
    for spec in specs:
        with draft.at(given.path, spec.line):
            if spec.build.startswith("dev_"):
                draft.left_out(spec.name, "it was installed from a folder. Give it a `path` under [sources].")
            elif spec.build.startswith("pypi") and spec.name != "pip":
                origin = f"{given.path}, line {spec.line}"
                draft.dependencies.append(parse_requirement(spec.name + spec.versions, origin))
    draft.add_unless_named(from_conda)


def _spec(line: str, origin: str) -> Spec:
    if found := _PACKAGE_FILE.fullmatch(line):
        return parse_spec("=".join(found.groups()[:3]), origin)
    if "://" in line and "::" not in line:
        raise InputError(f"{origin}: '{scrub(line)[:120]}' is no conda package.")
    columns = line.split()
    is_table_row = len(columns) >= 3 and columns[1][0].isdigit()
    return parse_spec("=".join(columns[:3]) if is_table_row else line, origin)


IMPORTER = Importer("a conda list", (), _recognises, _read)
