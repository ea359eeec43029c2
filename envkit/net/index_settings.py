"""The Python package indexes in the user's settings for uv and pip."""

import configparser
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from envkit.support.errors import InputError
from envkit.support.files import read_text, read_toml


class Setting(NamedTuple):
    url: str
    where: str
    """The variable or the file that names it."""
    is_default: bool
    name: str = ""
    """uv's name for it, which selects the variables with its login."""


def default() -> str:
    """The index that replaces the public one, or nothing."""
    return next((it.url for it in _settings() if it.is_default), "")


def extras() -> list[Setting]:
    """Those that uv or pip would search besides it."""
    return [it for it in _settings() if not it.is_default]


def _settings() -> Iterator[Setting]:
    """The strongest first."""
    defaults = ("UV_DEFAULT_INDEX", "UV_INDEX_URL", "PIP_INDEX_URL")
    for variable in (*defaults, "UV_INDEX", "UV_EXTRA_INDEX_URL", "PIP_EXTRA_INDEX_URL"):
        text = os.environ.get(variable, "").strip()
        for value in filter(None, [text] if variable in defaults else text.split()):
            name = found[1] if (found := re.match(r"([\w.-]+)=", value)) else ""
            yield Setting(value.removeprefix(f"{name}="), variable, variable in defaults, name)
    user = Path(os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config"))
    named = os.environ.get("UV_CONFIG_FILE")
    for path in filter(
        os.path.isfile, [Path(named)] if named else [user / "uv/uv.toml", Path("/etc/uv/uv.toml")]
    ):
        yield from _of_uv(read_toml(path), str(path))
    yield from _of_pip(user)


def _of_uv(table: dict[str, Any], where: str) -> Iterator[Setting]:
    for index in table.get("index", []):
        if index.get("default") or not index.get("explicit"):
            yield Setting(str(index["url"]), where, bool(index.get("default")), index.get("name", ""))
    for keys in (table, table.get("pip", {})):
        if url := keys.get("index-url"):
            yield Setting(str(url), where, True)
        yield from (Setting(str(url), where, False) for url in keys.get("extra-index-url", []))


def _of_pip(user: Path) -> Iterator[Setting]:
    """A later file replaces a key of an earlier one, and `install` one of `global`."""
    named = os.environ.get("PIP_CONFIG_FILE", "")
    system = [
        Path(folder, "pip/pip.conf")
        for folder in (os.environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(":")
    ]
    own = [Path(os.path.expanduser("~/.pip/pip.conf")), user / "pip/pip.conf", Path(sys.prefix, "pip.conf")]
    files = [] if named == os.devnull else [*system, Path("/etc/pip.conf"), *own, Path(named)]
    values: dict[tuple[str, str], tuple[str, Path]] = {}
    for path in (path for path in files if os.path.isfile(path) and os.access(path, os.R_OK)):
        parser = configparser.ConfigParser(interpolation=None, strict=False)
        try:
            parser.read_string(read_text(path))
        except configparser.Error:
            raise InputError(f"{path} is not a valid settings file for pip.", remedy="Correct it.") from None
        for section in parser.sections():
            values |= {(section, key.replace("_", "-")): (text, path) for key, text in parser.items(section)}
    for key in ("index-url", "extra-index-url"):
        if found := values.get(("install", key)) or values.get(("global", key)):
            yield from (Setting(url, str(found[1]), key == "index-url") for url in found[0].split())
