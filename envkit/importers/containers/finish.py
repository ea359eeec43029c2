"""From the state in which a recipe leaves its container to the rest of the draft."""

from pathlib import Path

from envkit.importers.containers.arguments import without_wrapper
from envkit.importers.containers.copies import is_image_path, take_copies
from envkit.importers.containers.state import Clone, Container, Download
from envkit.importers.draft import Draft, Selection
from envkit.importers.foreign import is_secret
from envkit.importers.known import known, matches
from envkit.importers.variables import take_variable
from envkit.importers.words import UNKNOWN
from envkit.model.foreign import scrub
from envkit.support.errors import InputError


def finish(container: Container, context: Path) -> None:
    draft = container.draft
    if draft.selection != Selection() and not container.has_project:
        raise InputError(
            f"There are no extras, groups or project to choose in {container.recipe}.",
            remedy="Leave those options out: it installs no project.",
        )
    if container.python:
        allowed, reason, line = container.python
        draft.target.python = ""
        with draft.at(container.recipe, line):
            draft.require_python(allowed, reason)
    for name, (value, line) in container.env.items():
        if not (name in known().variables.gpu_targets and draft.gpus):
            with draft.at(container.recipe, line):
                take_variable(name, value, draft)
    for _, made in container.made:
        if not made.is_installed:
            kind = "clone" if isinstance(made, Clone) else "download"
            item = f"the {kind} of {made.url}" if isinstance(made, Clone | Download) else "the built wheels"
            with draft.at(container.recipe, made.line):
                draft.left_out(item, "envkit did not follow it to an install. See [sources] and [programs].")
    _keep_base_date(container)
    take_copies(container, context)
    # Recipes often install a project's dependencies first, and the project itself in a later step.
    installed = {f"{name} itself" for name in draft.sources}
    draft.notes = [note for note in draft.notes if note.kind == "changed" or note.item not in installed]


def _keep_base_date(container: Container) -> None:
    """The newest versions of what an old server needs often break it."""
    draft, (date, line) = container.draft, container.base_date
    if not date or "exclude-newer" in draft.settings:
        return
    with draft.at(container.recipe, line):
        if draft.sources or any(r.specifier and r not in container.from_base for r in draft.dependencies):
            reason = f'later steps may need newer ones. To hold them, set `exclude-newer = "{date}"`.'
            draft.left_out("the versions that the base image has", reason)
        else:
            draft.settings["exclude-newer"] = date
            draft.changed("exclude-newer", "it holds every package to about the time of the base image.")


def take_workdir(folder: str, draft: Draft) -> None:
    if is_image_path(folder):
        draft.settings["workdir"] = folder
    elif folder != "/":
        draft.left_out(f"the working folder {folder}", "an image cannot start there.")


def portable_command(command: list[str], draft: Draft) -> list[str]:
    """As the image can run it. Nothing, with a note, if it cannot."""
    text = " ".join(command)
    options = (word.partition("=")[0] for word in text.split() if word.startswith("-") or "=" in word)
    if scrub(text) != text or any(is_secret(option.strip("-").replace("-", "_")) for option in options):
        draft.left_out("the command", "it looks as if it holds a secret, which would reach the image.")
        return []
    if UNKNOWN in text or "\0" in text:
        draft.left_out("the command", "part of it is known only when it runs.")
        return []
    if (inner := without_wrapper(command)) != command:
        draft.changed(f"{command[0]} run", "not needed: the image's packages are always active.")
        command = inner
    if command[0] in (*known().installers, "micromamba", "pixi"):
        draft.left_out("the command", f"the image lacks {command[0]}. Set `command` without it.")
        return []
    directory, _, program = command[0].rpartition("/")
    if matches(directory, known().variables.replaced_folders) or (directory and program.startswith("python")):
        draft.changed(command[0], f"it is `{program}`, since the image's Python is in another folder.")
        command = [program, *command[1:]]
    return command
