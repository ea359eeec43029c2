"""pip's requirements files, and the output of `pip freeze` and `pip list`."""

import os
import re
import shlex
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote, urlsplit

from packaging.requirements import Requirement
from packaging.utils import parse_sdist_filename, parse_wheel_filename

from envkit.importers.draft import Draft
from envkit.importers.foreign import MAX_SIZE, NothingToImport
from envkit.importers.importer import Given, Importer
from envkit.importers.known import known, matches, package_of_repository
from envkit.importers.metadata import project_name
from envkit.model.foreign import MAX_REQUIREMENT, parse_requirement, scrub
from envkit.support.errors import InputError
from envkit.support.files import read_text

MAX_INCLUDE_DEPTH = 16
FIND_LINKS = "its packages would come from an index. Give each a `url` or `path` under [sources]."
_SHORT = {"-r": "--requirement", "-c": "--constraint", "-e": "--editable", "-i": "--index-url"}
_SHORT |= {"-f": "--find-links"}
_ARCHIVES = (".whl", ".tar.gz", ".zip")
_ONLY_PIP_WRITES = re.compile(
    r"""[\w.-]+ \s* (\[[\w\s,.-]*\])? \s* ( \(?\s*(===?|~=|!=|>=|<=|<|>)\s*v?\d | @\s*[\w+]+:// )
      | -[reci]\s*\S | --(requirement|constraint|editable|(extra-)?index-url|find-links|pre)\b
      | git\+\w+:// | \S+\.whl\b""",
    re.VERBOSE | re.IGNORECASE,
)


def _recognises(given: Given) -> bool:
    """Nearly any word is a valid requirement, so bare words count only in a file with a fitting name."""
    if given.name.endswith((".py", ".sh", ".md", ".rst", ".json", ".cfg", ".ini", ".def")) or given.toml:
        return False
    if given.lines and re.match(r"(from|arg)\s+\w|bootstrap\s*:", given.lines[0], re.IGNORECASE):
        return False
    if _is_surely_pips(given):
        return True
    return given.name.endswith((".txt", ".in", ".pip")) and not matches(given.name, known().other_lists)


def _is_surely_pips(given: Given) -> bool:
    if re.search(r"^req|[-_.]reqs?\b|requirements|constraints|freeze", given.name):
        return True
    evidence = [line for line in given.lines if _ONLY_PIP_WRITES.match(line)]
    needed = 1 if given.name.endswith((".txt", ".in")) else max(1, len(given.lines) / 2)
    is_in_their_folder = given.path.parent.name.lower().startswith("requirements")
    return len(evidence) >= needed or is_in_their_folder or _is_pip_list(given.lines)


def _is_pip_list(lines: list[str]) -> bool:
    return len(lines) > 1 and lines[0].lower().split()[:2] == ["package", "version"] and lines[1][0] == "-"


def _read(given: Given, draft: Draft) -> None:
    if _is_pip_list(given.lines):
        _read_pip_list(given, draft)
    else:
        RequirementsReader(draft).read(given.path, draft.dependencies, given.text)
    if not draft.dependencies and not draft.notes:
        raise NothingToImport(
            f"{given.path} names no packages.", remedy="Leave out --from to start from nothing."
        )
    if not _is_surely_pips(given):
        draft.changed(given.path.name, "it holds only names, which are taken to be Python packages.")


def _read_pip_list(given: Given, draft: Draft) -> None:
    rows = [(number, line.split()) for number, line in logical_lines(given.text)][2:]
    for number, (name, *columns) in rows:
        if name.lower() in ("pip", "[notice]"):
            continue
        with draft.at(given.path, number):
            if len(columns) > 1 and "/" in columns[-1]:
                draft.left_out(name, "it was installed from a folder. Give it a `path` under [sources].")
            else:
                text = "==".join([name, *columns[:1]])
                draft.dependencies.append(parse_requirement(text, f"{given.path}, line {number}"))


IMPORTER = Importer("a requirements file", ("requirements.txt",), _recognises, _read)


class RequirementsReader:
    def __init__(self, draft: Draft) -> None:
        self.draft = draft
        self.open_files: list[Path] = []
        self.done: set[tuple[Path, int]] = set()

    def read(self, path: Path, into: list[Requirement], text: str | None = None) -> None:
        if (real := path.resolve()) in self.open_files:
            cycle = " -> ".join(step.name for step in (*self.open_files, real))
            raise InputError(f"{path} includes itself: {cycle}.", remedy="Remove one of those lines.")
        if len(self.open_files) == MAX_INCLUDE_DEPTH:
            raise InputError(f"{path}: includes nest deeper than the limit of {MAX_INCLUDE_DEPTH} levels.")
        if (real, id(into)) in self.done:
            return
        self.done.add((real, id(into)))
        self.open_files.append(real)
        for number, line in logical_lines(read_text(path, MAX_SIZE) if text is None else text):
            with self.draft.at(path, number):
                self.line(line, path.parent, f"{path}, line {number}", into)
        self.open_files.pop()

    def line(self, line: str, base: Path, origin: str, into: list[Requirement]) -> None:
        line, hashes = re.subn(r"\s--hash[= ]\S+", "", line, flags=re.IGNORECASE)
        if hashes:
            self.draft.left_out("hashes", "`envkit lock` records its own.")
        if len(line := line.strip()) > MAX_REQUIREMENT:
            raise InputError(f"{origin} is longer than the limit of {MAX_REQUIREMENT} characters.")
        if line.startswith("-"):
            self._options(line, base, origin, into)
            return
        text, *options = re.split(r"\s+(?=--[A-Za-z])", line)
        if requirement := self.requirement(text, base, origin):
            self.take(requirement, base, into)
            for option in options:
                name = re.split(r"[=\s]", option)[0].lower()
                self.draft.left_out(f"{name} of {requirement.name}", "build settings belong in a recipe.")

    def take(self, requirement: Requirement, base: Path, into: list[Requirement]) -> None:
        if requirement.url and not self.draft.cpus_where(requirement.marker):
            self.draft.left_out(f"a source of {requirement.name}", "it is for another platform.")
        else:
            into.append(self.draft.take_url(requirement, base))

    def _options(self, line: str, base: Path, origin: str, into: list[Requirement]) -> None:
        draft = self.draft
        for option, value in _split_options(line, origin):
            if option in ("--requirement", "--constraint") and "://" in value:
                draft.left_out(f"{option} {value}", "download that file, and include it by its path.")
            elif option in ("--requirement", "--constraint"):
                if not (base / value).is_file():
                    raise InputError(f"{origin}: {base / value} does not exist.", remedy="Correct the path.")
                self.read(base / value, into if option == "--requirement" else draft.constraints)
            elif option == "--editable":
                if requirement := self.requirement(value, base, origin, located=True):
                    self.take(requirement, base, into)
                    draft.changed(requirement.name, "it is installed as a copy. See `envkit run --editable`.")
            elif option in ("--index-url", "--extra-index-url"):
                draft.add_index(value)
            elif option == "--pre":
                draft.settings["prerelease"] = "allow"
            elif option == "--no-build-isolation":
                draft.changed(option, "not needed: every source is built against the locked torch.")
            elif option == "--find-links":
                draft.left_out(f"{option} {value}", FIND_LINKS)
            else:
                draft.left_out(f"{option} {value}".strip(), "a definition has no such setting.")

    def requirement(self, text: str, base: Path, origin: str, located: bool = False) -> Requirement | None:
        """pip also takes a bare URL or path, whose name must then be found."""
        first = re.split(r"[\s;]", text)[0]
        located = located or bool(re.match(r"[A-Za-z+]+://|[.~/]|[\w.-]+/", text))
        if re.match(r"[\w.-]+(\[[^]]*\])?\s*@", text) or not (located or first.endswith(_ARCHIVES)):
            return parse_requirement(text, origin)
        location, marker = [*re.split(r"\s+;\s*|;\s+", text, maxsplit=1), ""][:2]
        extras = re.search(r"\[[\w\s,.-]*\]", location.rpartition("/")[2])
        location = location.replace(extras[0], "") if extras else location
        if "://" not in location:
            location = (base / os.path.expanduser(location)).absolute().as_uri()
        if not (name := self._name(location, origin)):
            self.draft.left_out(text, "its package's name cannot be told. Write it as `NAME @ URL`.")
            return None
        tail = f" ; {marker}" if marker else ""
        return parse_requirement(f"{name}{extras[0] if extras else ''} @ {location}{tail}", origin)

    def _name(self, location: str, origin: str) -> str | None:
        if egg := re.search(r"[#&]egg=([\w.-]+)", location, re.IGNORECASE):
            return egg[1]
        try:
            path = unquote(urlsplit(scrub(location)).path)
        except ValueError:
            raise InputError(f"{origin}: '{scrub(location)}' is no URL.") from None
        if location.startswith("git+"):
            if "subdirectory=" in location:
                return None
            name = package_of_repository(path.partition("@")[0])
            self.draft.changed(scrub(location), f"the package is taken to be '{name}', like its repository.")
            return name
        if location.startswith("file:") and Path(path).is_dir():
            return project_name(Path(path))
        try:
            filename = Path(path).name
            return (parse_wheel_filename if filename.endswith(".whl") else parse_sdist_filename)(filename)[0]
        except ValueError:
            return None


def logical_lines(text: str) -> Iterator[tuple[int, str]]:
    parts: list[str] = []
    for number, line in enumerate([*text.splitlines(), ""], 1):
        line = re.split(r"(?:^|\s)#", line, maxsplit=1)[0].rstrip()
        parts.append(line.removesuffix("\\"))
        if not line.endswith("\\"):
            if joined := "".join(parts).strip():
                yield number - len(parts) + 1, joined
            parts = []


def _split_options(line: str, origin: str) -> Iterator[tuple[str, str]]:
    for part in re.split(r"\s+(?=--?[A-Za-z])", line):
        found = re.fullmatch(r"(--[A-Za-z][\w-]*|-[A-Za-z])[=\s]*(.*)", part)
        try:
            if not found:
                raise ValueError
            value = " ".join(shlex.split(found[2])) if found[2].startswith(("'", '"')) else found[2]
        except ValueError:
            raise InputError(f"{origin}: '{scrub(part)[:120]}' is no requirement and no option.") from None
        yield _SHORT.get(found[1].lower(), found[1].lower()), value
