"""Commands that install Python packages: pip, and the tools that install a whole project."""

import contextlib
import dataclasses
import posixpath
import re
from fnmatch import fnmatchcase
from pathlib import Path

from packaging.utils import canonicalize_name

from envkit.importers import pixi, poetry_lock, pyproject, setup_py, uvlock
from envkit.importers.containers.arguments import Arguments
from envkit.importers.containers.state import Clone, Container, Download, Wheels
from envkit.importers.draft import Draft, Selection
from envkit.importers.foreign import NothingToImport, parse_specifier
from envkit.importers.importer import Given, Importer
from envkit.importers.known import known, package_of_repository
from envkit.importers.requirements import FIND_LINKS, RequirementsReader
from envkit.importers.words import UNKNOWN
from envkit.model.foreign import parse_requirement

_MAIN_INDEX = ("-i", "--index-url", "--default-index", "PIP_INDEX_URL", "UV_INDEX_URL", "UV_DEFAULT_INDEX")
_OTHER_INDEXES = ("--extra-index-url", "--index", "PIP_EXTRA_INDEX_URL", "UV_EXTRA_INDEX_URL", "UV_INDEX")
_CONSTRAINTS = ("-c", "--constraint", "--constraints", "PIP_CONSTRAINT", "UV_CONSTRAINT")
_PROJECT_FILES: dict[str, list[tuple[str, Importer]]] = {
    "pip": [("pyproject.toml", pyproject.IMPORTER), ("setup.py", setup_py.IMPORTER)],
    "uv": [("uv.lock", uvlock.IMPORTER), ("pyproject.toml", pyproject.IMPORTER)],
    "poetry": [("poetry.lock", poetry_lock.IMPORTER), ("pyproject.toml", pyproject.IMPORTER)],
    "pixi": [("pixi.toml", pixi.IMPORTER), ("pyproject.toml", pyproject.IMPORTER)],
}


def carry_over(command: list[str], container: Container, line: int) -> bool:
    """False for a command that is none of these."""
    match command:
        case ["pip", *rest] | ["uv", "pip", *rest]:
            return _pip(Arguments("pip", rest), container, line)
        case ["uv", "sync", *rest] | ["poetry", "install" | "sync", *rest] | ["pixi", "install", *rest]:
            _install_project(Arguments(command[0], rest), container, line)
        case ["python", "setup.py", *rest] if {"install", "develop", "bdist_wheel"} & set(rest):
            arguments = Arguments("setup.py", rest)
            if "bdist_wheel" in rest:
                _build(["."], arguments.last("-d", "--dist-dir") or "dist", container, line)
            else:
                _pip_install(Arguments("pip", ["."]), container, line)
            arguments.note_unread(container.draft)
        case ["build", *rest] | ["uv" | "poetry", "build", *rest]:
            arguments = Arguments("build", rest)
            folder = container.absolute("".join(arguments.words[:1]))
            _build(
                [folder], arguments.last("-o", "--outdir", "--out-dir") or f"{folder}/dist", container, line
            )
            arguments.note_unread(container.draft)
        case _:
            return False
    return True


def is_installer(name: str, draft: Draft) -> bool:
    if name in known().installers:
        draft.left_out(name, "it serves to install packages, which envkit does itself.")
    return name in known().installers


def _pip(arguments: Arguments, container: Container, line: int) -> bool:
    draft, action = container.draft, arguments.words.pop(0) if arguments.words else ""
    if action == "sync":
        arguments.options += [("-r", name) for name in arguments.words]
        arguments.words = []
    if action in ("install", "sync"):
        _pip_install(arguments, container, line)
    elif action == "wheel":
        arguments.options = [option for option in arguments.options if option[0] != "--no-deps"]
        _build(arguments, arguments.last("-w", "--wheel-dir") or ".", container, line)
    elif action == "uninstall":
        for name in map(canonicalize_name, arguments.words):
            draft.drop(name)
            draft.changed(name, "it is uninstalled here. It returns if another package requires it.")
        arguments.note_unread(draft)
    elif action == "config" and len(arguments.words) == 3 and arguments.words[1].endswith("index-url"):
        is_extra = "extra" in arguments.words[1]
        container.pip_config["PIP_EXTRA_INDEX_URL" if is_extra else "PIP_INDEX_URL"] = arguments.words[2]
    else:
        return False
    return True


def _build(asked: Arguments | list[str], folder: str, container: Container, line: int) -> None:
    """Wheels count once a later step installs them, and then as what they were built from."""
    arguments = asked if isinstance(asked, Arguments) else Arguments("pip", asked)
    then = dataclasses.replace(
        container, variables=dict(container.variables), copies=list(container.copies), made=container.made[:]
    )

    def install(draft: Draft) -> None:
        with draft.at(container.recipe, line):
            _pip_install(arguments, dataclasses.replace(then, draft=draft), line)

    container.made.append((container.absolute(folder), Wheels(line, install=install)))


def _settings(names: tuple[str, ...], arguments: Arguments, container: Container) -> list[str]:
    """The values of those options, and then of those variables."""
    variables = container.pip_config | container.variables
    return [*arguments.values(*names), *(word for name in names for word in variables.get(name, "").split())]


def _take_indexes(arguments: Arguments, container: Container) -> bool:
    """Whether the command replaces the default index."""
    draft, main = container.draft, _settings(_MAIN_INDEX, arguments, container)[:1]
    backends = _settings(("--torch-backend", "UV_TORCH_BACKEND"), arguments, container)[:1]
    of_torch = [f"{known().torch.index}/{name}" for name in backends if name != "auto"]
    for url in (*of_torch, *_settings(_OTHER_INDEXES, arguments, container), *main):
        if UNKNOWN in url.rpartition("@")[2]:
            draft.left_out(f"the index {url}", "only the build knows its address. Add it before you lock.")
        else:
            draft.add_index(re.sub(r"^\w+=", "", url))
    return bool(main)


def _pip_install(arguments: Arguments, container: Container, line: int) -> None:
    draft, origin = container.draft, f"{container.recipe}, line {line}"
    if arguments.has("--pre") or arguments.last("--prerelease") == "allow":
        draft.settings["prerelease"] = "allow"
    if arguments.has("--no-deps"):
        draft.left_out("--no-deps", "what those packages need is installed too. See exclude-dependencies.")
    for names, into in ((_CONSTRAINTS, draft.constraints), (("--override", "--overrides"), draft.overrides)):
        for file in filter(None, map(container.copied_file, _settings(names, arguments, container))):
            RequirementsReader(draft).read(file, into)
    for folder in _settings(("-f", "--find-links", "PIP_FIND_LINKS"), arguments, container):
        if not _install_made(f"{folder}/*", container, origin):
            draft.left_out(f"--find-links {folder}", FIND_LINKS)
    with container.installing(upgrades=arguments.has("-U", "--upgrade")) as step:
        step.replaces_default_index = _take_indexes(arguments, container)
        for name in arguments.values("-r", "--requirement", "--requirements"):
            if (path := container.copied_file(name)) and path.name == "pyproject.toml":
                selection = Selection(arguments.names("--extra"), all_extras=arguments.has("--all-extras"))
                _read_project(path, pyproject.IMPORTER, selection, container)
            elif path:
                RequirementsReader(draft).read(path, draft.dependencies)
        editable = arguments.values("-e", "--editable")
        for word in (*arguments.words, *editable):
            is_path = re.match(r"[.~/]|[\w.*-]+/|[^\s@]*(\.whl|\.tar\.gz|\.zip)(\[|$)", word)
            if UNKNOWN in re.sub(r"://[^/]*@", "", word):
                draft.left_out(word, "part of it is known only during the build.")
            elif "://" not in word and (is_path or word in editable):
                _install_path(word, container, origin)
            else:
                reader = RequirementsReader(draft)
                requirement = reader.requirement(word, container.recipe.parent, origin)
                if requirement and not is_installer(requirement.name, draft):
                    reader.take(requirement, container.recipe.parent, draft.dependencies)
    arguments.note_unread(draft)


def _install_made(location: str, container: Container, origin: str) -> bool:
    """Wheels that an earlier step downloaded or built."""
    draft, pattern, is_found = container.draft, container.absolute(location), False
    for path, made in container.made:
        if isinstance(made, Download) and fnmatchcase(path, pattern):
            RequirementsReader(draft).line(made.url, Path(), origin, draft.dependencies)
        elif isinstance(made, Wheels) and fnmatchcase(path, posixpath.dirname(pattern)):
            if not made.is_installed:
                made.install(draft)
            draft.changed(location, f"it is taken to be all that line {made.line} builds.")
        else:
            continue
        is_found = made.is_installed = True
    return is_found


def _install_path(word: str, container: Container, origin: str) -> None:
    """A folder or a file that was cloned, built, downloaded or copied."""
    draft, (location, _, listed) = container.draft, word.removesuffix("]").partition("[")
    extras = tuple(map(canonicalize_name, re.findall(r"[\w.-]+", listed)))
    is_file = location.endswith(("*", ".whl", ".tar.gz", ".zip"))
    clone, inner = container.clone_at(location)
    if is_file and _install_made(location, container, origin):
        if extras:
            draft.left_out(f"[{listed}] of {location}", "add those extras to its package in dependencies.")
    elif clone and not is_file and UNKNOWN not in clone.rev + inner:
        _install_clone(clone, inner, extras, draft, origin)
    elif (path := container.on_host(location)) and path.is_file():
        draft.mark_read(path)
        text = path.absolute().as_uri() + (f"[{listed}]" if listed else "")
        RequirementsReader(draft).line(text, Path(), origin, draft.dependencies)
    elif not _read_first("pip", location, Selection(extras, project=True), container):
        draft.left_out(
            f"the package in {container.absolute(location)}",
            "envkit cannot tell what is there. Give it a `git`, `url` or `path` under [sources].",
        )


def _install_clone(clone: Clone, inner: str, extras: tuple[str, ...], draft: Draft, origin: str) -> None:
    name = package_of_repository(clone.url)
    if inner and posixpath.basename(inner) not in ("python", "src"):
        name = canonicalize_name(posixpath.basename(inner))
    if draft.from_source(name, {"git": clone.url, "rev": clone.rev, "subdirectory": inner}, Path()):
        clone.is_installed = True
        draft.dependencies.append(parse_requirement(f"{name}[{','.join(extras)}]", origin))
        draft.changed(
            f"{clone.url} {inner}".strip(), f"the package is taken to be '{name}', by that address."
        )
        for patch in clone.patches:
            draft.mark_read(patch)
            draft.patches.setdefault(name, []).append(draft.relative(patch))


def _install_project(arguments: Arguments, container: Container, line: int) -> None:
    """`uv sync`, `poetry install` or `pixi install`."""
    tool, location = arguments.tool, arguments.last("--directory", "--project", "-C") or "."
    manifest = container.on_host(f"{location}/pyproject.toml")
    file = pyproject.Pyproject.parse(Given(manifest).toml if manifest else {}, manifest)
    groups = arguments.names("--group", "--with", "--only", "-e", "--environment")
    usual = file.default_groups(tool)
    has_no_dev = arguments.has("--no-dev") or container.variables.get("UV_NO_DEV", "0") not in ("0", "false")
    if arguments.has("--only", "--no-default-groups"):
        usual = ()
    is_project_wanted = not arguments.has("--no-install-project", "--no-install-workspace", "--no-root")
    selection = Selection(
        arguments.names("--extra", "-E", "--extras"),
        tuple(group for group in groups if group not in ("main", "default")),
        arguments.has("--all-extras"),
        project=file.build_system is not None and tool != "pixi" and is_project_wanted,
        usual_groups=("*",) if arguments.has("--all-groups") else usual,
        without=(*arguments.names("--no-group", "--without", "--no-extra"), *(["dev"] if has_no_dev else [])),
    )
    # uv and pixi fetch the Python that the project asks for, if the container's is another.
    allowed = parse_specifier(file.project.requires_python if file.project else "", manifest)
    fetches = container.on_host(f"{location}/.python-version") or not container.draft.target.has_python(
        allowed
    )
    if found := re.search(r"3\.\d+", arguments.last("-p", "--python")):
        container.set_python(found[0], tool, line)
    is_new = tool == "pixi" or (tool == "uv" and fetches and not found)
    with container.installing(), container.new_environment() if is_new else contextlib.nullcontext():
        _take_indexes(arguments, container)
        if not _read_first(tool, location, selection, container):
            reason = f"envkit finds no project that is copied to {container.absolute(location)}."
            container.draft.left_out(f"what {tool} installs", reason)
    arguments.note_unread(container.draft)


def _read_first(tool: str, location: str, selection: Selection, container: Container) -> bool:
    for name, importer in _PROJECT_FILES[tool]:
        if path := container.on_host(f"{location}/{name}"):
            try:
                _read_project(path, importer, selection, container)
            except NothingToImport:
                continue
            return True
    return False


def _read_project(path: Path, importer: Importer, selection: Selection, container: Container) -> None:
    """The user's --extra and --group add to the command's own."""
    draft, asked = container.draft, container.draft.selection
    container.has_project = True
    draft.selection = dataclasses.replace(
        asked,
        usual_extras=selection.extras,
        usual_groups=(*selection.groups, *selection.usual_groups),
        without=selection.without,
        all_extras=selection.all_extras or asked.all_extras,
        project=selection.project or asked.project,
    )
    try:
        with draft.at(path):
            importer.read(Given(path), draft)
    finally:
        draft.selection = asked
