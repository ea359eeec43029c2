"""The commands of a container's file or a script.

Each is carried over, or known to leave nothing behind, or named as lost. There is no fourth way.
"""

import posixpath
import re

from envkit.importers import conda, conda_list
from envkit.importers.conda_packages import note_channels, parse_spec, take_packages
from envkit.importers.containers import python_installs
from envkit.importers.containers.arguments import Arguments
from envkit.importers.containers.shell import Command, Script, Shell
from envkit.importers.containers.state import Clone, Container, Download
from envkit.importers.importer import Given
from envkit.importers.known import known, matches
from envkit.importers.words import UNKNOWN

# These prepare or tidy an installation, and leave nothing that the new image would miss.
_HOUSEKEEPING = re.compile(
    r"""(set|ldconfig|sync|umask|hash|which|type|grep|ls|pwd|deactivate|echo|printf|yes|sleep|date)(\ |$)
      | (apt-get|apt|dnf|yum|microdnf)\ (-\S+\ )*(update|upgrade|dist-upgrade|clean|auto\w+|makecache)
      | (conda|mamba|micromamba)\ (clean|init|activate|deactivate|shell|info|list|tos|update\ .*\bconda$)
      | (uv\ )?pip\ (cache|list|freeze|check|show) | uv\ cache | poetry\ (config\ virtualenvs|cache|lock)
      | python\ (-m\ (venv|ensurepip)|\S*get-pip\.py) | \S+\ (--version|-V)$ | command\ -v | virtualenv
      | (source|\.)\ \S*/(activate|conda\.sh) | git\ submodule\ (init|sync|update(?!.*--remote))
      | module\ (purge|list|reset)
      | rm\ (-\S+\ )*((/var/lib/apt|/var/cache|/var/tmp|/tmp|/root/\.cache|~/\.cache)\S*\ ?)+$
      | (ln|update-alternatives)\ .*/(python|pip)[\d.]*(\ \d+)?$""",
    re.VERBOSE,
)
_APT = ("apt-get", "apt")
_CONDA = ("conda", "mamba", "micromamba")
_OTHER_SYSTEMS = ("dnf", "yum", "microdnf", "apk", "zypper")


def follow(script: Script, container: Container, *, keeps_exports: bool = False) -> None:
    """Follows one shell. What it sets ends with it, but for its exports with `keeps_exports`."""
    Shell(container, lambda command: _take(command, container), keeps_exports=keeps_exports).run(script)


def _take(command: Command, container: Container) -> None:
    draft, program = container.draft, command.words[0]
    if _HOUSEKEEPING.match(" ".join(command.words)) and command.writes in ("", "|"):
        return
    if not (command.is_certain and _carry_over(command, container)):
        _name_as_lost(command, container)
    elif names := [name for name in command.assigned if not matches(name, known().variables.for_installing)]:
        draft.left_out(", ".join(names), f"it is set for {program} alone. Build settings go in a recipe.")


def _name_as_lost(command: Command, container: Container) -> None:
    program, *rest = command.words
    # Other commands are named without their arguments, which may hold a secret.
    item, reason = f"the command {program}", "envkit does not run it."
    if program in (*known().installers, *_APT, *_CONDA, *_OTHER_SYSTEMS) and "install" in rest:
        item = " ".join(word for word in command.words if not word.startswith("-"))
    clone, _ = container.clone_at(".")
    touched = [word for word in (*rest, command.writes) if word.endswith((".txt", ".toml", ".py", ".yml"))]
    if not command.is_certain:
        reason = "only a build can tell whether it runs."
    elif program in _OTHER_SYSTEMS:
        reason = "add Debian's names for them to system-packages."
    elif clone:
        reason = "envkit does not run it, and takes the clone as its repository has it."
    elif touched and container.on_host(touched[-1]):
        reason = f"envkit does not run it, and takes {touched[-1]} as it is on this machine."
    container.draft.left_out(item, reason)
    # A clone whose revision is unknown must not be taken at another one.
    moves = program == "git" and {"checkout", "switch", "reset", "pull", "merge", "cherry-pick"} & set(rest)
    if moves and (clone := container.clone_at(Arguments("git", rest).last("-C") or ".")[0]):
        clone.rev = UNKNOWN


def _carry_over(command: Command, container: Container) -> bool:
    """False for a command whose effect is lost."""
    program, *rest = command.words
    if program in ("module", "ml", "pyenv") or command.words[:2] in (["uv", "venv"], ["uv", "python"]):
        return _take_versions(command, container)
    if program == "patch" or command.words[:2] == ["git", "apply"]:
        return _patch(command, container)
    for programs, tool, take in (
        (_APT, "apt", _apt),
        (_CONDA, "conda", _conda),
        (("git",), "git", _git),
        (("wget", "curl"), program, _download),
    ):
        if program in programs:
            arguments = Arguments(tool, rest)
            if is_taken := take(arguments, container, command):
                arguments.note_unread(container.draft)
            return is_taken
    return python_installs.carry_over(command.words, container, command.line)


def _take_versions(command: Command, container: Container) -> bool:
    draft, (program, *rest) = container.draft, command.words
    if program not in ("module", "ml"):
        if found := re.search(r"(?:[ =]|python)(3\.\d+(?:\.\d+)?)\b", " ".join(command.words)):
            container.set_python(found[1], program, command.line)
        return UNKNOWN not in "".join(rest)
    if program == "module" and rest[:1] not in (["load"], ["add"]):
        return False
    for name in (word for word in rest if word not in ("load", "add")):
        if found := re.match(r"(?i)cuda(?:toolkit)?/(\d+\.\d+)", name):
            draft.stated_cuda = (found[1], "the module")
        elif found := re.match(r"(?i)python/(3\.\d+)", name):
            container.set_python(found[1], "the module", command.line)
        else:
            draft.left_out(f"the module {name}", "an image has no modules. Add what you use of it.")
    return True


def _apt(arguments: Arguments, container: Container, command: Command) -> bool:
    draft, table = container.draft, known().apt
    action, *packages = arguments.words or [""]
    if action in ("remove", "purge") and container.is_final:
        draft.system_packages = {name for name in draft.system_packages if not matches(name, packages)}
    provided = []
    for package in packages if action == "install" else ():
        name, _, version = package.lower().partition("=")
        name = re.sub(r"(t64)?(:\w+)?$", "", name)
        if found := re.fullmatch(r"python(3\.\d+)", name):
            container.set_python(found[1], "apt's python", command.line)
        if not container.is_final:
            continue
        if matches(name, table.provided):
            provided.append(name)
        elif matches(name, table.nvidias):
            draft.left_out(name, "it is NVIDIA's. The image has the CUDA libraries that its wheels require.")
        elif not re.fullmatch(r"[a-z0-9][a-z0-9+.-]+", name) or name.endswith(".deb"):
            draft.left_out(package, "it is no plain name of a Debian package.")
        elif name.startswith(("python3-", "python-")):
            draft.left_out(name, "it is for the system's Python. Add the index's package to dependencies.")
        else:
            draft.system_packages.add(debians := table.renamed.get(name, name))
            if version or debians != package.lower():
                draft.changed(package, f"it is Debian's {debians}, at Debian's version.")
    if provided:
        draft.left_out(", ".join(provided), "envkit brings its own Python, and needs no apt.")
    return action in ("install", "remove", "purge")


def _conda(arguments: Arguments, container: Container, command: Command) -> bool:
    draft, line = container.draft, command.line
    action, *texts = [word for word in arguments.words if word != "env"] or [""]
    if action not in ("install", "create", "update"):
        return False
    note_channels(arguments.values("-c", "--channel"), draft)
    with container.installing(), container.new_environment():
        for path in filter(None, map(container.copied_file, arguments.values("-f", "--file"))):
            importer = conda.IMPORTER if conda.IMPORTER.recognises(Given(path)) else conda_list.IMPORTER
            with draft.at(path):
                importer.read(Given(path), draft)
        specs = []
        for text in texts:
            if UNKNOWN in text or re.search(r"\.(conda|bz2)$", text):
                draft.left_out(text, "it is known only during the build.")
            elif not python_installs.is_installer(text, draft):
                specs.append(parse_spec(text, f"{container.recipe}, line {line}")._replace(line=line))
        draft.dependencies += take_packages(specs, container.recipe, draft)
    return True


def _git(arguments: Arguments, container: Container, command: Command) -> bool:
    action, *rest = arguments.words or [""]
    branch = arguments.last("-b", "--branch")
    if not rest or UNKNOWN in re.sub(
        r"://[^/]*@", "", " ".join([*rest[: 1 if action == "clone" else 2], branch])
    ):
        return False
    if action == "clone":
        folder = rest[1] if len(rest) > 1 else posixpath.basename(rest[0].rstrip("/")).removesuffix(".git")
        container.made.append((container.absolute(folder), Clone(command.line, url=rest[0], rev=branch)))
        return True
    clone, inner = container.clone_at(arguments.last("-C") or ".")
    # A folder in the clone may be a submodule, with revisions of its own.
    if not clone or inner or action not in ("checkout", "switch", "reset", "fetch"):
        return False
    if action == "fetch":
        clone.fetched = rest[1] if len(rest) == 2 else UNKNOWN
    elif len(rest) > 1:
        return False
    else:
        is_fetched = rest[0] == "FETCH_HEAD" or clone.fetched.endswith(f":{rest[0]}")
        clone.rev = clone.fetched.partition(":")[0] if is_fetched else re.sub(r"^(origin|tags)/", "", rest[0])
    return True


def _patch(command: Command, container: Container) -> bool:
    is_gits = command.words[0] == "git"
    arguments = Arguments("patch", command.words[1 + is_gits :])
    names = arguments.words if is_gits else [arguments.last("-i", "--input") or command.reads]
    paths = [path for name in names if name and (path := container.on_host(name)) and path.is_file()]
    clone, inner = container.clone_at(".")
    if not clone or inner or len(paths) != len(names) or (arguments.last("-p") or "1" * is_gits) != "1":
        return False
    clone.patches += paths
    arguments.note_unread(container.draft)
    return bool(paths)


def _download(arguments: Arguments, container: Container, command: Command) -> bool:
    """Only a Python package is of use. `finish` names one that is never installed."""
    is_wget, url = arguments.tool == "wget", "".join(arguments.words)
    name = posixpath.basename(url.partition("?")[0])
    if len(arguments.words) != 1 or UNKNOWN in url or command.writes or not name.endswith(".whl"):
        return False
    name = (
        arguments.last("-O", "--output-document") if is_wget else arguments.last("-o", "--output")
    ) or name
    path = container.absolute(posixpath.join(arguments.last("-P", "--directory-prefix"), name))
    container.made.append((path, Download(command.line, url=url)))
    return True
