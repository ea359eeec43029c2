"""A Dockerfile. One stage is followed, with those that it builds on or takes Python packages from."""

import posixpath
import re
import shlex
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase

from envkit.importers import words
from envkit.importers.containers.base_images import take_base_image
from envkit.importers.containers.commands import follow
from envkit.importers.containers.copies import find_context, find_sources
from envkit.importers.containers.dockerfile_syntax import Instruction, instructions
from envkit.importers.containers.finish import finish, portable_command, take_workdir
from envkit.importers.containers.shell import Script
from envkit.importers.containers.state import Container, Copy, Made, Wheels
from envkit.importers.draft import Draft
from envkit.importers.foreign import is_secret
from envkit.importers.importer import Given, Importer
from envkit.importers.known import known
from envkit.model.platforms import CPUS, NAMES
from envkit.support.errors import InputError
from envkit.support.wording import did_you_mean

MAX_STAGES = 64
_NO_COUNTERPART = {
    "USER": "the image has no such account. For Docker and Kubernetes, set `user` to a number.",
    "LABEL": "set `labels` for those that you want.",
    "VOLUME": "folders are bound when the image is run.",
}
_ENVIRONMENTS = re.compile(
    r"env|conda|mamba|forge|pixi|-packages|python|\.local|^/(usr(/local)?|install|opt)?/?$"
)
_WHEELS = re.compile(r"wheel|\.whl|/dist(/|$)")


@dataclass
class _Stage:
    start: Instruction
    image: str
    name: str
    parent: "_Stage | None"
    steps: list[Instruction] = field(default_factory=list)
    is_followed: bool = False


def _recognises(given: Given) -> bool:
    if given.toml or given.name.endswith((".py", ".dockerignore", ".md")):
        return False
    first = given.lines[0] if given.lines else ""
    starts_as_one = re.fullmatch(r"arg\s+\w+(=.*)?|from\s+(--\S+\s+)?\S+(\s+as\s+\S+)?", first, re.IGNORECASE)
    return bool(starts_as_one) or "dockerfile" in given.name or "containerfile" in given.name


def _read(given: Given, draft: Draft) -> None:
    _Reader(given, draft).read()


IMPORTER = Importer(
    "a Dockerfile",
    ("dockerfile", "containerfile"),
    _recognises,
    _read,
    has_optional_parts=True,
    is_built=True,
)


class _Reader:
    def __init__(self, given: Given, draft: Draft) -> None:
        self.path, self.draft, self.may_set_python = given.path, draft, not draft.target.python
        self.arguments: dict[str, str] = {}
        """The ARGs before the first FROM."""
        if len(draft.target.cpus) == 1:
            cpu = NAMES[draft.target.cpus[0]].debian
            self.arguments = {"TARGETARCH": cpu, "TARGETOS": "linux", "TARGETPLATFORM": f"linux/{cpu}"}
        self.declared = set(self.arguments)
        self.lenders: dict[tuple[int, bool], Container] = {}
        self.stages: list[_Stage] = []
        for instruction in instructions(given.text, given.path):
            self._add(instruction)
        if not self.stages:
            raise InputError(f"{given.path} is no Dockerfile: it has no FROM line.")
        if unknown := sorted(draft.build.arguments.keys() - self.declared):
            hint = did_you_mean(unknown[0], self.declared)
            raise InputError(f"--build-arg: {given.path} has no ARG {unknown[0]}.{hint}")
        steps = (step for stage in self.stages for step in stage.steps if step.keyword in ("COPY", "ADD"))
        sources = {w for s in steps if not s.flag("from") for w in (s.json_form() or s.text.split())[:-1]}
        self.context = find_context(self.path, sources, draft)
        self.startup: dict[str, Instruction] = {}

    def _add(self, instruction: Instruction) -> None:
        origin = f"{self.path}, line {instruction.line}"
        if instruction.keyword == "ARG":
            self.declared.update(name for name, _ in _pairs(instruction, {}))
        if instruction.keyword == "FROM":
            image, *rest = words.split(instruction.text, self.arguments) or [""]
            if not image or (rest and (len(rest) != 2 or rest[0].lower() != "as")):
                raise InputError(f"{origin}: expected `FROM IMAGE` or `FROM IMAGE AS NAME`.")
            if len(self.stages) == MAX_STAGES:
                raise InputError(f"{origin}: more than the limit of {MAX_STAGES} stages.")
            name = rest[1].lower() if rest else str(len(self.stages))
            self.stages.append(_Stage(instruction, image, name, self._stage(image)))
        elif self.stages:
            self.stages[-1].steps.append(instruction)
        elif instruction.keyword == "ARG":
            for name, default in _pairs(instruction, self.arguments):
                if (value := self.draft.build.arguments.get(name, default)) is not None and not is_secret(
                    name
                ):
                    self.arguments[name] = value
        else:
            raise InputError(f"{origin}: {instruction.keyword} comes before the first FROM.")

    def _stage(self, name: str) -> _Stage | None:
        numbered = enumerate(self.stages)
        return next((stage for number, stage in numbered if name.lower() in (stage.name, str(number))), None)

    def read(self) -> None:
        draft, container = self.draft, Container(self.draft, self.path, self.may_set_python)
        if not (last := self._stage(draft.build.target) if draft.build.target else self.stages[-1]):
            raise InputError(
                f"--target: {self.path} has no stage '{draft.build.target}'.",
                remedy=f"Use one of: {', '.join(stage.name for stage in self.stages)}.",
            )
        self._follow(last, container)
        finish(container, self.context)
        self._take_startup(container)
        for stage in self.stages:
            if not stage.is_followed:
                with draft.at(self.path, stage.start.line):
                    draft.left_out(f"the stage {stage.name}", "the image does not use it. See --target.")

    def _follow(self, stage: _Stage, container: Container) -> None:
        stage.is_followed = True
        if stage.parent:
            self._follow(stage.parent, container)
        else:
            with container.draft.at(self.path, stage.start.line):
                take_base_image(stage.image, container, stage.start.line)
        platform = words.expand("".join(stage.start.flag("platform")), self.arguments).lower()
        self.draft.target.suggest_platforms(
            (cpu for cpu in CPUS if NAMES[cpu].debian in platform), "FROM's platform"
        )
        for step in stage.steps:
            with container.draft.at(self.path, step.line):
                self._step(step, container)

    def _step(self, step: Instruction, container: Container) -> None:
        if step.keyword == "ARG":
            for name, default in _pairs(step, container.variables):
                inherited = self.arguments.get(name) if default is None else default
                value = self.draft.build.arguments.get(name, inherited)
                if value is not None and name not in container.env:
                    container.set_variable(name, value)
        elif step.keyword == "ENV":
            for name, value in _pairs(step, container.variables):
                container.set_env(name, value or "", step.line)
        elif step.keyword == "RUN":
            self._run(step, container)
        elif step.keyword in ("COPY", "ADD"):
            self._copy(step, container)
        elif step.keyword in ("CMD", "ENTRYPOINT", "WORKDIR"):
            self.startup |= {step.keyword: step} if container.is_final else {}
            if step.keyword == "WORKDIR":
                container.folder = container.absolute(words.expand(step.text, container.variables))
        elif step.keyword == "USER" and container.is_final and re.fullmatch(r"root|\d+(:\d+)?", step.text):
            self.draft.settings["user"] = step.text
        elif step.keyword != "SHELL" and container.is_final:
            reason = _NO_COUNTERPART.get(step.keyword, "a definition has no such setting.")
            self.draft.left_out(step.keyword, reason)

    def _run(self, step: Instruction, container: Container) -> None:
        copies = list(container.copies)
        for text in step.flag("mount"):
            mount = dict(
                part.partition("=")[::2] for part in words.expand(text, container.variables).split(",")
            )
            source = mount.get("source") or mount.get("src") or "."
            target = container.absolute(
                mount.get("target") or mount.get("dst") or mount.get("destination") or "."
            )
            if mount.get("type", "bind") == "bind" and "from" in mount:
                self._borrow(mount["from"], [source], target, container)
            elif mount.get("type", "bind") == "bind":
                container.copies += [
                    Copy(path, target, step.line) for path in find_sources(source, self.context)
                ]
        follow(_script(step), container)
        container.copies = copies

    def _copy(self, step: Instruction, container: Container) -> None:
        draft, listed = container.draft, step.json_form()
        given = [words.expand(word, container.variables) for word in listed] if listed else None
        *sources, target = given or words.split(step.text, container.variables) or [""]
        if step.heredocs or not sources or words.UNKNOWN in target:
            draft.left_out(f"the file {target}", "save it beside the definition, and name it under [files].")
        elif stages := step.flag("from"):
            self._borrow(words.expand(stages[0], container.variables), sources, target, container)
        else:
            for source in sources:
                self._copy_source(source, target, len(sources) > 1, step, container)

    def _copy_source(
        self, source: str, target: str, is_one_of_many: bool, step: Instruction, container: Container
    ) -> None:
        paths = find_sources(source, self.context)
        if "://" in source or source.startswith("git@"):
            container.draft.left_out(source, "download it, and name it under [files].")
        elif step.keyword == "ADD" and re.search(r"\.(tar(\.\w+)?|tgz)$", source):
            container.draft.left_out(source, "ADD unpacks it. Unpack it, and name the folder under [files].")
        elif not paths:
            container.draft.left_out(source, "it is not on this machine.")
        else:
            folder = container.absolute(target)
            is_known_folder = folder == container.folder or any(
                copy.target.startswith(f"{folder}/") or (copy.target == folder and copy.source.is_dir())
                for copy in container.copies
            )
            is_folder = is_one_of_many or len(paths) > 1 or is_known_folder or target.endswith(("/", "/."))
            is_folder = is_folder or folder in known().standard_folders
            for path in paths:
                at = posixpath.join(folder, path.name) if is_folder and not path.is_dir() else folder
                container.copies.append(Copy(path, at, step.line))

    def _borrow(self, name: str, sources: list[str], target: str, container: Container) -> None:
        """Takes a stage's packages if its environment is copied, and else the wheels and clones that are."""
        item = f"the copy to {target}"
        if (stage := self._stage(name)) is None:
            if not all(posixpath.basename(source) in (*known().installers, "uvx") for source in sources):
                container.draft.left_out(item, "it comes from another image. See [programs] and [files].")
            return
        syncs = any(re.search(r"uv sync|poetry install|pixi install", step.text) for step in stage.steps)
        is_environment = any((syncs or _ENVIRONMENTS.search(s)) and not _WHEELS.search(s) for s in sources)
        lender = self._lender(stage, container, is_environment)
        moved = [
            (at, made)
            for source in sources
            for path, made in lender.made
            if (at := _moved(path, made, posixpath.join("/", source), container.absolute(target)))
        ]
        container.made += moved
        if is_environment:
            container.python = lender.python or container.python
            container.has_project |= lender.has_project
        if is_environment or not moved:
            taken = "only the Python packages are" if is_environment else "no files are"
            container.draft.left_out(item, f"{taken} taken from the stage {stage.name}.")

    def _lender(self, stage: _Stage, container: Container, is_environment: bool) -> Container:
        """What a stage installs only to build something goes into a draft that is thrown away."""
        draft, key = container.draft, (stage.start.line, is_environment and container.draft is self.draft)
        if key not in self.lenders:
            own = draft if key[1] else Draft(draft.folder, replace(draft.target, reasons={}))
            self.lenders[key] = lender = Container(own, self.path, self.may_set_python, is_final=False)
            base_cuda = draft.base_cuda
            self._follow(stage, lender)
            draft.base_cuda, draft.gpus = base_cuda or draft.base_cuda, draft.gpus or own.gpus
            if not key[1] and lender.made:
                # These steps may have changed what is built, so they stay in the notes.
                first = min(made.line for _, made in lender.made)
                lost = (note for note in own.notes if note.item.startswith("the command"))
                draft.notes += [note for note in lost if note.lines[:1] >= (first,)]
        return self.lenders[key]

    def _take_startup(self, container: Container) -> None:
        if workdir := self.startup.pop("WORKDIR", None):
            with self.draft.at(self.path, workdir.line):
                take_workdir(container.folder, self.draft)
        first, second = self.startup.get("ENTRYPOINT"), self.startup.get("CMD")
        ignores_arguments = first and first.json_form() is None
        # An ENTRYPOINT also drops the CMD of the stage that it builds on.
        starts = (stage.start.line for stage in self.stages)
        if first and second and (ignores_arguments or any(second.line < at < first.line for at in starts)):
            second = None
        arguments = _command_words(second)
        if command := _command_words(first) + arguments:
            with self.draft.at(self.path, *sorted(step.line for step in self.startup.values())):
                command = portable_command(command, self.draft)
        if command and ignores_arguments and command[:2] != ["/bin/sh", "-c"]:
            command = ["/bin/sh", "-c", shlex.join(["exec", *command])]
        # Counted from the end, since a wrapper such as `conda run` may be gone from the start.
        at = max(len(command) - len(arguments), 0) if _command_words(first) else 0
        keys = {"entrypoint": command[:at], "command": command[at:]}
        self.draft.settings |= {key: value for key, value in keys.items() if value}


def _command_words(step: Instruction | None) -> list[str]:
    if not step:
        return []
    if (listed := step.json_form()) is not None:
        return listed
    is_plain = re.fullmatch(r"[\w\s./:=,+-]+", step.text) and "=" not in step.text.split()[0]
    return step.text.split() if is_plain else ["/bin/sh", "-c", step.text]


def _moved(path: str, made: Made, source: str, target: str) -> str:
    """Where a COPY from `source` to `target` puts what lay at `path`. Empty if it does not take it."""
    source, is_file = posixpath.normpath(source), target.endswith(".whl")
    if isinstance(made, Wheels) and posixpath.dirname(source) == path:
        return posixpath.dirname(target) if is_file else target
    if path.endswith(".whl") and fnmatchcase(path, source):
        return target if is_file else posixpath.join(target, posixpath.basename(path))
    if f"{path}/".startswith(f"{source.rstrip('/')}/"):
        return posixpath.normpath(posixpath.join(target, posixpath.relpath(path, source)))
    return ""


def _pairs(step: Instruction, variables: dict[str, str]) -> list[tuple[str, str | None]]:
    """The names and values of an ENV or an ARG."""
    name, *rest = step.text.split(maxsplit=1) or [""]
    if step.keyword == "ENV" and "=" not in name:
        return [(name, words.expand("".join(rest), variables))]
    parts = (word.partition("=") for word in words.split(step.text, variables, split_values=False))
    return [(name, value if has_value else None) for name, has_value, value in parts]


def _script(step: Instruction) -> Script:
    if (listed := step.json_form()) is not None:
        return [(step.line, shlex.join(listed))]
    if not step.heredocs:
        return step.pieces
    program = re.sub(r"<<-?\s*\S+", "", step.text).split()
    first_line = step.heredocs[0][0][1] if step.heredocs[0] else ""
    if not program and first_line.startswith("#!") and "sh" not in first_line:
        return [(step.line, first_line[2:].split()[-1])]
    if not program or posixpath.basename(program[0]) in ("bash", "sh"):
        return step.heredocs[0]
    # The text of a heredoc is the input of one command, and the others on its line still run.
    return [(step.line, re.sub(r"<<-?\s*\S+", "< heredoc", step.text))]
