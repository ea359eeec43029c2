"""How the user wants a command to run, and the spelling of that on the command line."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, TypedDict

from envkit.container.folders import hides_the_image
from envkit.sandbox.runner import Bind
from envkit.sandbox.select import parse_runner
from envkit.support.errors import InputError

if TYPE_CHECKING:
    from envkit.model.config import RunnerName

_NAME = r"[A-Za-z_][A-Za-z0-9_]*"


@dataclass(frozen=True)
class RunOptions:
    runner: "RunnerName | None" = None
    binds: tuple[Bind, ...] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    """These win over the host's variables and the image's."""
    passed: tuple[str, ...] = ()
    """Variables that keep the host's value. It is written to no file."""
    editable: tuple[Path, ...] = ()
    """Checkouts that come ahead of the image's packages."""
    pwd: str | None = None
    with_packages: tuple[str, ...] = ()
    """Requirements to lay over the image."""


class RunSettings(TypedDict, total=False):
    """The keyword arguments of `Image.run`, `shell`, `check` and `job`."""

    runner: str | None
    binds: Iterable[str]
    """Each is `SOURCE[:TARGET[:ro]]`."""
    env: Mapping[str, str | None]
    """A value of None passes the host's, by name."""
    editable: Iterable[str | Path]
    pwd: str | None
    with_packages: Iterable[str]
    """Each is a requirement, or the path of a wheel."""


def read_settings(settings: RunSettings, *, on_this_host: bool = True) -> RunOptions:
    """A job's nodes may have folders to bind that this host lacks."""
    if unknown := sorted(settings.keys() - RunSettings.__optional_keys__):
        raise TypeError(f"Unknown keyword argument '{unknown[0]}'.")
    runner, env = settings.get("runner"), dict(settings.get("env", {}))
    for name in env:
        if not re.fullmatch(_NAME, name):
            raise InputError(f"'{name}' is not a variable's name.")
    return RunOptions(
        runner=parse_runner(runner) if runner else None,
        binds=parse_binds(settings.get("binds", ()), must_exist=on_this_host),
        env={name: value for name, value in env.items() if value is not None},
        passed=tuple(name for name, value in env.items() if value is None),
        editable=tuple(map(parse_editable, settings.get("editable", ()))),
        pwd=settings.get("pwd"),
        with_packages=parse_requirements(settings.get("with_packages", ())),
    )


def require_passed(names: Iterable[str]) -> None:
    if unset := [name for name in names if name not in os.environ]:
        raise InputError(
            f"--env {unset[0]}: that variable is not set.", remedy="Export it, or write --env NAME=VALUE."
        )


def parse_binds(texts: Iterable[str], *, must_exist: bool = True) -> tuple[Bind, ...]:
    """Apptainer's `SOURCE[:TARGET[:ro|rw]]`, several to a text with commas between."""
    binds = []
    for text in (part for joined in texts for part in joined.split(",")):
        source, target, mode, *extra = [*text.split(":"), "", ""]
        if not source or any(extra) or mode.lower() not in ("", "ro", "rw"):
            raise InputError(f"Cannot read the bind '{text}'.", remedy="Write SOURCE[:TARGET[:ro]].")
        host = Path(os.path.abspath(os.path.expanduser(source)))
        inside = "/" + os.path.normpath(target or host).lstrip("/")
        if inside == "/" or (target and not target.startswith("/")):
            raise InputError(f"The target of the bind '{text}' must be an absolute path other than /.")
        if must_exist and not host.exists():
            raise InputError(f"Cannot bind {host}: there is no such file or folder.")
        binds.append(Bind(host, inside, writable=mode.lower() != "ro"))
    return tuple(binds)


def parse_variables(texts: Iterable[str]) -> dict[str, str | None]:
    """`A`, `A=1`, or Apptainer's `A=1,B=2`. In any other text a comma is part of the value."""
    found: dict[str, str | None] = {}
    for text in texts:
        several = re.fullmatch(rf"{_NAME}=[^,=]*(,{_NAME}=[^,=]*)+", text)
        for pair in text.split(",") if several else [text]:
            name, equals, value = pair.partition("=")
            if not re.fullmatch(_NAME, name):
                raise InputError(
                    f"Cannot read the variable '{name}'.", remedy="Write --env NAME or NAME=VALUE."
                )
            found[name] = value if equals else None
    return found


def parse_editable(text: str | Path) -> Path:
    checkout = Path(os.path.expanduser(text)).resolve()
    if not checkout.is_dir():
        raise InputError(f"--editable {text}: there is no such folder.")
    if ":" in str(checkout):
        raise InputError(f"--editable {text}: Python's path cannot hold a folder with ':' in its name.")
    if hides_the_image(checkout):
        raise InputError(f"--editable {text} would hide the image's own files.", remedy="Move the checkout.")
    return checkout


def parse_requirements(texts: Iterable[str]) -> tuple[str, ...]:
    """In one order and spelling, so that equal requests find one entry of the cache."""
    if isinstance(texts, str):
        raise TypeError('Give with_packages as a list, such as ["einops"].')
    return tuple(sorted(set(map(_requirement, texts))))


def _requirement(text: str) -> str:
    from packaging.requirements import InvalidRequirement, Requirement

    if text.endswith(".whl") and "://" not in text:
        wheel = Path(os.path.expanduser(text)).resolve()
        if not wheel.is_file():
            raise InputError(f"--with {text}: there is no such file.")
        text = f"{wheel.name.partition('-')[0]} @ {wheel.as_uri()}"
    try:
        return str(Requirement(text))
    except InvalidRequirement:
        raise InputError(
            f"--with: cannot read the requirement '{text}'.",
            remedy="Write one for each --with, such as `einops`, `einops==0.8.1` or `NAME @ URL`. "
            "For a folder that you edit, use --editable.",
        ) from None


def editable_binds(checkouts: Sequence[Path]) -> list[Bind]:
    return [Bind(checkout, str(checkout), writable=True) for checkout in checkouts]


def editable_variable(checkouts: Sequence[Path]) -> dict[str, str]:
    """The image's Python puts these folders ahead of its own packages."""
    return {"ENVKIT_EDITABLE": ":".join(str(_import_folder(path)) for path in checkouts)} if checkouts else {}


def _import_folder(checkout: Path) -> Path:
    """The checkout, or its `src` if the packages are there."""
    source = checkout / "src"
    holds_packages = not (source / "__init__.py").exists() and any(source.rglob("*.py"))
    return source if holds_packages and not any(_own_packages(checkout)) else checkout


def _own_packages(checkout: Path) -> Iterable[Path]:
    """A flat project may keep its C++ sources and their scripts in `src`."""
    name = re.sub(r"[-.]", "_", checkout.name).lower()
    return (path for path in checkout.glob("*/__init__.py") if path.parent.name.lower() == name)
