"""Completes a command line: the project where STACK is left out, and `--` before a command to run."""

import re
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from envkit.support.errors import InputError

_HELP = ("-h", "--help")


def with_stack(command: Any, arguments: Sequence[str]) -> list[str]:
    """`command` is Typer's. This applies if its first argument is required, and is a STACK or an IMAGE."""
    words = list(arguments)
    first, *others = [it for it in command.params if it.param_type_name == "argument"] or [None]
    if not (first and first.required and (first.metavar or "").startswith(("[STACK", "[IMAGE"))):
        return words
    options = (it for it in command.params if it.param_type_name == "option" and not it.is_flag)
    places = list(_positional(words, {name for option in options for name in option.opts}))
    if set(_HELP) & set(words[: places[0]] if places else words):
        return words
    from envkit.images.origins import no_project
    from envkit.model.pyproject import find_project

    given = [words[place] for place in places]
    if any(it.name == "words" for it in others):
        has_stack = _starts_with_image(command.name, given)
        # From the command's first word on, options are the command's.
        for place in places[has_stack:][:1]:
            if command.name == "job" and words[place - 1] == "-q" and "--" in words[place + 1 :]:
                _refuse_as_queue(words[place])
            words[place:place] = [] if words[place] == "--" else ["--"]
    elif any(it.nargs == -1 for it in others):
        has_stack = bool(given) and (not find_project() or _is_own_definition(given[0]))
    else:
        has_stack = len([word for word in given if word != "--"]) > len(others)
    if has_stack or (set(_HELP) & set(words) and "--" not in words):
        return words
    if project := find_project():
        return [str(project), *words]
    if given[:1] in ([], ["--"]):
        raise no_project()
    return words


def _refuse_as_queue(word: str) -> None:
    """Users of qsub and sbatch type `-q NAME`, which would submit a job that runs NAME."""
    if word != "--":
        raise InputError("-q means --quiet, and takes no value.", remedy=f"For a queue: `--queue {word}`.")


def _positional(words: Sequence[str], with_value: set[str]) -> Iterator[int]:
    """The places of the words that are no option and no option's value. `--` is one of them."""
    is_value = False
    for place, word in enumerate(words):
        if word == "--" and not is_value:
            yield from range(place, len(words))
            return
        if not is_value and (word == "-" or not word.startswith("-")):
            yield place
        is_value = not is_value and re.sub(r"^-[qv]+", "-", word) in with_value


def _starts_with_image(name: str, given: Sequence[str]) -> bool:
    from envkit.model.pyproject import find_project

    if not given or given[0] == "--":
        return False
    if _is_path_of_image(given[0]) or not find_project():
        return True
    if not _loads(given[0]):
        return False
    if given[1:2] == ["--"] or (name == "shell" and len(given) == 1):
        return True
    first, rest = shlex.quote(given[0]), shlex.join(given[1:])
    raise InputError(
        f"In a project, '{given[0]}' may be the stack of that name or a command.",
        remedy=f"For the command: `{f'envkit {name} -- {first} {rest}'.strip()}`. "
        f"For the stack: `{f'envkit {name} {first} -- {rest}'.strip()}`.",
    )


def _is_path_of_image(word: str) -> bool:
    from envkit.formats.image_files import image_kind

    is_folder = Path(word).is_dir() and word in (".", "..")
    return is_folder or word.lower().endswith((".toml", ".lock")) or image_kind(word) is not None


def _is_own_definition(word: str) -> bool:
    """A shipped stack cannot be changed, so here its name is a package's."""
    is_path = word.lower().endswith((".toml", ".lock")) or word in (".", "..") or "/" in word
    return (is_path and "@" not in word) or _loads(f"./{word}.toml")


def _loads(word: str) -> bool:
    """Whether it names a definition. Tools keep their settings in files such as ruff.toml, too."""
    from envkit.model.stack import load_stack

    try:
        load_stack(word)
    except InputError:
        return False
    return True
