"""envkit init"""

import os
import shlex
from pathlib import Path
from typing import Annotated

import typer

from envkit.api.definitions import init
from envkit.cli.terminal import JsonFlag, emit
from envkit.importers.write import note_lines
from envkit.model.pyproject import PYPROJECT
from envkit.support.errors import InputError


def command(
    path: Annotated[
        Path | None,
        typer.Argument(
            metavar="PATH", help="The definition to write. Leave it out to add one to your pyproject.toml."
        ),
    ] = None,
    origin: Annotated[
        Path | None,
        typer.Option(
            "--from",
            metavar="FILE",
            help="A project's folder or a file such as a Dockerfile, pyproject.toml or requirements.txt.",
        ),
    ] = None,
    extras: Annotated[
        list[str] | None, typer.Option("--extra", metavar="NAME", help="Include this extra.")
    ] = None,
    all_extras: Annotated[bool, typer.Option("--all-extras", help="Include every extra.")] = False,
    groups: Annotated[
        list[str] | None, typer.Option("--group", metavar="NAME", help="Include this dependency group.")
    ] = None,
    with_project: Annotated[
        bool, typer.Option("--with-project", help="Build the project itself into the image.")
    ] = False,
    python: Annotated[str | None, typer.Option("--python", metavar="VERSION", help="Such as 3.12.")] = None,
    cuda: Annotated[str | None, typer.Option("--cuda", metavar="VERSION", help="Such as 13.0.")] = None,
    platforms: Annotated[
        list[str] | None,
        typer.Option("--platform", metavar="CPU", help="x86_64 or aarch64. Repeat for both."),
    ] = None,
    gpus: Annotated[
        list[str] | None, typer.Option("--gpu", metavar="GPU", help="Such as h100 or sm_80. Repeat for more.")
    ] = None,
    target: Annotated[
        str, typer.Option("--target", metavar="STAGE", help="The Dockerfile's stage, if not the last.")
    ] = "",
    build_args: Annotated[
        list[str] | None, typer.Option("--build-arg", metavar="NAME=VALUE", help="The value of an ARG.")
    ] = None,
    context: Annotated[
        Path | None, typer.Option("--context", metavar="DIR", help="The folder that files are copied from.")
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace PATH if it exists.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Write a new definition, from scratch or from an existing project."""
    done = init(
        path,
        origin,
        python=python,
        cuda=cuda,
        platforms=platforms or (),
        gpus=gpus or (),
        extras=extras or (),
        groups=groups or (),
        all_extras=all_extras,
        with_project=with_project,
        target=target,
        build_args=dict(map(_build_arg, build_args or ())),
        context=context,
        force=force,
    )
    definition = done.definition
    if as_json:
        notes = {
            key: [
                {"item": note.item, "reason": note.reason, "file": note.file, "lines": note.lines}
                for note in done.notes
                if note.kind == kind
            ]
            for key, kind in (("not_carried", "left-out"), ("changed", "changed"))
        }
        emit({"path": done.path, "definition": definition.plain(), **notes})
        return
    is_project = done.path.name == PYPROJECT
    print(
        f"{'Added [tool.envkit] to' if is_project else 'Wrote'} {done.path}\n"
        f"Python {definition.python}, CUDA {definition.cuda or 'as torch needs'}, "
        f"{' and '.join(definition.platforms)}, {' '.join(definition.gpus)}. "
        f"Dependencies: {len(definition.dependencies)}."
    )
    for line in [note.reason for note in done.notes] if is_project else note_lines(done.notes):
        print(line)
    print("Next: envkit lock" + ("" if is_project else f" {shlex.quote(str(done.path))}"))


def _build_arg(text: str) -> tuple[str, str]:
    """As in Docker, a bare name takes its value from the environment."""
    name, has_value, value = text.partition("=")
    if not has_value and name not in os.environ:
        raise InputError(f"--build-arg {name} has no value.", remedy=f"Write `--build-arg {name}=VALUE`.")
    return name, value if has_value else os.environ[name]
