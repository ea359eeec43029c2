"""An Apptainer or Singularity definition. Its last stage is followed."""

import os
import posixpath
import re
import shlex
from dataclasses import dataclass, field

from envkit.importers import words
from envkit.importers.containers.base_images import take_base_image
from envkit.importers.containers.commands import follow
from envkit.importers.containers.copies import find_sources
from envkit.importers.containers.finish import finish, portable_command, take_workdir
from envkit.importers.containers.shell import Command, Shell
from envkit.importers.containers.state import Container, Copy
from envkit.importers.draft import Draft
from envkit.importers.foreign import is_secret
from envkit.importers.importer import Given, Importer
from envkit.importers.known import known
from envkit.support.errors import InputError

_ARGUMENTS = "\ue001"
"""Stands for `"$@"`. It is a character of no alphabet."""
_BOOTSTRAP = re.compile(r"\s*bootstrap\s*:", re.IGNORECASE)
_SECTION = re.compile(
    r"\s*%(arguments|pre|setup|files|environment|post|runscript|startscript|test|labels|help|app\w+)\b(.*)",
    re.I,
)
_SAVES_VARIABLE = re.compile(
    r"""\s*echo\s+(['"])(export\s.*)\1\s*>>\s*"?\$\{?(APPTAINER|SINGULARITY)_ENVIRONMENT\}?"?\s*"""
)


@dataclass
class _Section:
    name: str
    line: int
    options: str = ""
    lines: list[tuple[int, str]] = field(default_factory=list)
    """Each with its number and its line end."""

    @property
    def entries(self) -> list[tuple[int, str]]:
        stripped = ((number, line.strip()) for number, line in self.lines)
        return [(number, line) for number, line in stripped if line and not line.startswith("#")]


def _recognises(given: Given) -> bool:
    return any(map(_BOOTSTRAP.match, given.lines[:5])) or given.name in ("singularity", "apptainer")


def _read(given: Given, draft: Draft) -> None:
    *earlier, sections = _stages(given)
    if draft.build.target:
        raise InputError("--target is for a Dockerfile.", remedy="Apptainer always builds the last stage.")
    for stage in earlier:
        with draft.at(given.path, stage[0].line):
            draft.left_out(
                "an earlier stage", "only the last stage is read. Add what it takes from this one."
            )
    _fill_arguments(sections, draft)
    context = draft.build.context or given.path.parent
    container = Container(draft, given.path, may_set_python=not draft.target.python)
    _take_header(sections[0], container)
    # Apptainer runs the sections in its own order, whatever the file's.
    order = {"files": 0, "post": 1, "environment": 2}
    for section in sorted(sections[1:], key=lambda section: order.get(section.name, len(order))):
        with draft.at(given.path, section.line):
            _take_section(section, container)
    finish(container, context)
    for section in sections:
        if section.name == "runscript":
            with draft.at(given.path, section.line):
                _take_runscript(section, container)


IMPORTER = Importer(
    "an Apptainer definition",
    ("*.def", "singularity"),
    _recognises,
    _read,
    has_optional_parts=True,
    is_built=True,
)


def _stages(given: Given) -> list[list[_Section]]:
    """Each is its header, then its sections."""
    stages: list[list[_Section]] = []
    for number, line in enumerate(given.text.split("\n"), 1):
        is_in_header = bool(stages) and len(stages[-1]) == 1
        if not stages or (_BOOTSTRAP.match(line) and not is_in_header):
            stages.append([_Section("header", number)])
        if found := _SECTION.match(line):
            stages[-1].append(_Section(found[1].lower(), number, found[2].partition("#")[0].strip()))
        else:
            stages[-1][-1].lines.append((number, line.rstrip() + "\n"))
    if not any(_BOOTSTRAP.match(line) for _, line in stages[-1][0].lines):
        raise InputError(f"{given.path} is no Apptainer definition: it has no Bootstrap line.")
    return stages


def _fill_arguments(sections: list[_Section], draft: Draft) -> None:
    """Replaces each `{{ NAME }}` by --build-arg, or its default from %arguments."""
    pairs = (
        line.partition("=")
        for section in sections
        if section.name == "arguments"
        for _, line in section.entries
    )
    defaults = {name.strip(): value.strip().strip("\"'") for name, _, value in pairs}
    defaults = {name: it for name, it in {**defaults, **draft.build.arguments}.items() if not is_secret(name)}
    for section in sections:
        section.lines = [
            (
                number,
                re.sub(
                    r"\{\{\s*(\w+)\s*\}\}",
                    lambda found: defaults.get(found[1], words.UNKNOWN + found[1]),
                    line,
                ),
            )
            for number, line in section.lines
        ]


def _take_header(header: _Section, container: Container) -> None:
    pairs = ((number, *line.partition(":")[::2]) for number, line in header.entries)
    keys = {key.strip().lower(): (value.partition(" #")[0].strip(), number) for number, key, value in pairs}
    (agent, first), (image, line) = keys["bootstrap"], keys.get("from", ("", 0))
    with container.draft.at(container.recipe, line or first):
        if image:
            take_base_image(image, container, line)
        else:
            container.draft.left_out(f"the system from {agent}", "the image has envkit's own Debian.")


def _take_section(section: _Section, container: Container) -> None:
    if section.name == "files" and not section.options:
        for number, line in section.entries:
            with container.draft.at(container.recipe, number):
                _take_file(words.split(line.partition(" #")[0], {}), number, container)
    elif section.name == "post":
        saved = {
            number: found[2] for number, line in section.lines if (found := _SAVES_VARIABLE.fullmatch(line))
        }
        follow([(number, line) for number, line in section.lines if number not in saved], container)
        follow([(number, f"{line}\n") for number, line in saved.items()], container, keeps_exports=True)
    elif section.name == "environment":
        container.variables = {name: value for name, (value, _) in container.env.items()}
        follow(section.lines, container, keeps_exports=True)
    elif section.name not in ("arguments", "runscript"):
        hint = " See `checks`." if section.name == "test" else ""
        container.draft.left_out(
            f"%{section.name} {section.options}".strip(), f"a definition has no such part.{hint}"
        )


def _take_file(given: list[str], line: int, container: Container) -> None:
    """As `cp -r` does, this copies a folder into a target that exists, and not only its contents."""
    source, target = (*given, *given, "", "")[:2]
    folder = container.draft.build.context or container.recipe.parent
    is_outside = source.startswith(("/", "..")) and os.path.exists(folder / source.replace("\0", ""))
    paths = (
        [folder / source] if is_outside else [] if source.startswith("/") else find_sources(source, folder)
    )
    if not paths or words.UNKNOWN in target:
        container.draft.left_out(source, "it is not on this machine.")
        return
    at = container.absolute(target)
    is_into = len(paths) > 1 or target.endswith("/") or at in known().standard_folders
    for path in paths:
        name = "" if source.endswith(".") else path.name
        container.copies.append(Copy(path, posixpath.join(at, name) if is_into and name else at, line))


def _take_runscript(section: _Section, container: Container) -> None:
    """A script that only starts one program, perhaps after a `cd`, becomes the image's command."""
    draft = container.draft
    container.variables = {name: value for name, (value, _) in container.env.items()}
    container.variables |= dict.fromkeys("@*", _ARGUMENTS)
    container.folder, container.copies = "/", []
    found: list[tuple[Command, str]] = []
    Shell(container, lambda command: found.append((command, container.folder))).run(section.lines)
    text = "\n".join(line for _, line in section.entries)
    is_plain = all(it.is_certain and not (it.reads or it.writes or it.assigned) for it, _ in found)
    is_inside_a_word = any(_ARGUMENTS in word != _ARGUMENTS for it, _ in found for word in it.written)
    if len(found) > 1 or not is_plain or is_inside_a_word or re.search(r'(?m)^(export |\w+=)|"\$\{?\*', text):
        draft.left_out("%runscript", "save it as a script under [files], and name that in `entrypoint`.")
    elif (
        found
        and found[0][0].written != [_ARGUMENTS]
        and (command := portable_command(found[0][0].written, draft))
    ):
        take_workdir(found[0][1], draft)
        if _ARGUMENTS in command[:-1]:
            quoted = ('"$@"' if word == _ARGUMENTS else shlex.quote(word) for word in command)
            command = ["/bin/sh", "-c", f"exec {' '.join(quoted)}", "sh", _ARGUMENTS]
        key = "entrypoint" if _ARGUMENTS in command else "command"
        draft.settings[key] = [word for word in command if word != _ARGUMENTS]
