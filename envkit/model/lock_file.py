"""The lock as TOML: sorted, and one line a package so that a change reviews well.

All environments share the list of packages, where `only` marks a line that some of them lack. The table of an
environment holds the other sections, as far as they differ from the top's.
"""

import json
import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

from packaging.utils import canonicalize_name

from envkit.model.base import require_format
from envkit.model.lock import FORMAT, Lock, Package, Program, Source
from envkit.model.lock_faults import checksum, contradictions, slot
from envkit.support.errors import InputError
from envkit.support.files import MIB, parse_toml, read_text, write_text
from envkit.support.wording import did_you_mean

Built = TypeVar("Built", bound=Source | Program)

MAX_SIZE = 16 * MIB
DEFAULT = "default"
"""What users and lock files call the top table's environment. In the code its name is empty."""
_LISTS = ("sources", "programs", "added-files")
_TABLES = ("bases", "recipes", "inputs", "files")
_CONFLICT = re.compile(r"(?m)^(<{7}|>{7})( .*)?$")
_HUNK = re.compile(
    r"(?ms)^<{7}[^\n]*\n(?P<ours>.*?)(?:^\|{7}[^\n]*\n.*?)?^={7}\n(?P<theirs>.*?)^>{7}[^\n]*\n?"
)
_PACKAGE_KEYS = (
    "name",
    "version",
    "variant",
    "uses",
    "requires",
    "omit",
    "origin",
    "snapshot",
    "path",
    "size",
    "sha256",
    "only",
)


def damaged(origin: object, fault: str) -> InputError:
    remedy = (
        "Run `envkit lock` on its definition, which keeps the sound pins, or restore it from version control."
    )
    return InputError(f"{origin} is damaged: {fault}.", remedy=remedy, cause="damaged-lock")


def choose_environment(written: str | None, known: Collection[str], origin: object) -> str:
    name = "" if (written or DEFAULT).lower() == DEFAULT else canonicalize_name(written or "")
    if name not in known:
        names = [it or DEFAULT for it in known]
        raise InputError(
            f"{origin} has no environment '{written}'.{did_you_mean(name, names)}",
            remedy=f"It has {', '.join(names)}.",
        )
    return name


def lock_environments(text: str) -> list[str]:
    """The names in a lock file, starting with the top table's. It reads a damaged file too."""
    return ["", *dict.fromkeys(re.findall(r"(?m)^\[environments\.([\w-]+)\]$", text))]


def read_lock_text(path: Path) -> str:
    return read_text(path, MAX_SIZE)


def read_lock(path: Path, environment: str = "") -> Lock:
    return parse_lock(read_lock_text(path), path, environment)


def parse_lock(text: str, origin: object, environment: str = "") -> Lock:
    try:
        lock, stated = _unchecked(text, origin, environment)
        for fault in contradictions(lock):
            raise damaged(origin, fault)
        if lock.format > 1 and stated != checksum(lock):
            raise damaged(origin, "a line was lost, added or edited since `envkit lock` wrote it")
    except InputError:
        # Only now, because a patch in a sound lock may hold such a line.
        if marker := _CONFLICT.search(text):
            line = text.count("\n", 0, marker.start()) + 1
            raise damaged(origin, f"line {line} is one of git's conflict markers") from None
        raise
    return lock


def _of_environment(data: dict[str, Any], name: str, origin: object) -> dict[str, Any]:
    try:
        own = {"": {}, **data.pop("environments", {})}.get(name)
        if own is None:
            remedy = "Run `envkit lock` on its definition."
            raise InputError(f"{origin} lacks the environment '{name}'.", remedy=remedy, cause="stale-lock")
        mark = name or DEFAULT
        return {
            **data,
            **own,
            "packages": [p for p in data.get("packages", []) if mark in p.pop("only", [mark])],
        }
    except (TypeError, AttributeError):
        raise damaged(origin, "its packages or environments are no tables") from None


def _unchecked(text: str, origin: object, environment: str) -> tuple[Lock, object]:
    data = parse_toml(text, origin)
    require_format(data, FORMAT, origin)
    data = _of_environment(data, environment, origin)
    try:
        return Lock.parse(data, origin), data.get("checksum")
    except InputError as error:
        remedy = "Restore the lock from version control, or delete it and run `envkit lock`."
        raise InputError(error.message, remedy=remedy) from None


def salvage_lock(path: Path, environment: str = "") -> Lock:
    """The pins of a damaged lock that are in no doubt. After a merge, those on which the sides agree."""
    text = read_lock_text(path)
    sides = (_HUNK.sub(rf"\g<{side}>", text) for side in ("ours", "theirs"))
    ours, theirs = (
        _unchecked(side, path, environment if environment in lock_environments(side) else "")[0]
        for side in sides
    )
    files: dict[tuple[str, ...], set[str]] = defaultdict(set)
    for package in (*ours.packages, *theirs.packages):
        for use in package.uses:
            files[slot(package, use)].add(package.sha256)
    # A package that only one side has added is in no doubt either.
    packages = {
        package.sha256: package
        for package in (*theirs.packages, *ours.packages)
        if all(len(files[slot(package, use)]) == 1 for use in package.uses)
    }
    return ours.model_copy(
        update={
            "packages": tuple(packages.values()),
            "sources": _undisputed(ours.sources, theirs.sources),
            "programs": _undisputed(ours.programs, theirs.programs),
            "bases": {cpu: base for cpu, base in ours.bases.items() if theirs.bases.get(cpu, base) == base},
        }
    )


def _undisputed(ours: Sequence[Built], theirs: Sequence[Built]) -> tuple[Built, ...]:
    shared = {entry.name for entry in ours} & {entry.name for entry in theirs}
    pins = [
        {(entry.name, entry.archive, entry.git and entry.git.commit) for entry in side}
        for side in (ours, theirs)
    ]
    disputed = shared & {name for name, _, _ in pins[0] ^ pins[1]}
    entries = (*ours, *(entry for entry in theirs if entry.name not in shared))
    return tuple(entry for entry in entries if entry.name not in disputed)


def write_lock(lock: Lock, path: Path) -> None:
    write_text(path, dump_lock(lock))


def dump_lock(lock: Lock) -> str:
    return dump_locks({"": lock})


def dump_locks(locks: Mapping[str, Lock]) -> str:
    """`locks` has one for each environment."""
    top = locks[""].plain()
    lines = ["# Written by `envkit lock`. Do not edit.", f"format = {locks[''].format}", *_digests(locks[""])]
    lines += ["", "packages = ["]
    for package in _packages(locks):
        lines.append(f"  {toml_value({key: package[key] for key in _PACKAGE_KEYS if key in package})},")
    lines += ["]", *_sections(top, "")]
    for name in sorted(locks.keys() - {""}):
        own, header = locks[name].plain(), f"environments.{name}"
        lines += ["", f"[{header}]", *_digests(locks[name])]
        for key in (*_LISTS, *_TABLES):
            if key in top and key not in own:
                lines.append(f"{key} = {'[]' if key in _LISTS else '{}'}")
        lines += _sections({key: value for key, value in own.items() if value != top.get(key)}, f"{header}.")
    return "\n".join(lines) + "\n"


def _digests(lock: Lock) -> list[str]:
    lines = [f'definition = "{lock.definition}"']
    lines += [f'checksum = "{checksum(lock)}"'] if lock.format > 1 else []
    return lines + ([f"commit = {toml_value(lock.commit)}"] if lock.commit else [])


def _packages(locks: Mapping[str, Lock]) -> list[dict[str, Any]]:
    if len(locks) == 1:
        return [package.plain() for package in locks[""].packages]
    users: dict[Package, list[str]] = defaultdict(list)
    for name, lock in sorted(locks.items()):
        for package in lock.packages:
            users[package].append(name or DEFAULT)
    return [
        package.plain() | ({"only": users[package]} if len(users[package]) < len(locks) else {})
        for package in sorted(users, key=lambda it: (it.kind, it.name, it.path))
    ]


def _sections(data: Mapping[str, Any], prefix: str) -> list[str]:
    lines = _table(f"[{prefix}stack]", data["stack"]) if "stack" in data else []
    lines += _table(f"[{prefix}inputs]", data["inputs"]) if "inputs" in data else []
    for section in _LISTS:
        for entry in data.get(section, []):
            lines += _table(f"[[{prefix}{section}]]", entry)
    for section in ("bases", "recipes"):
        for name, content in sorted(data.get(section, {}).items()):
            lines += _table(f"[{prefix}{section}.{toml_key(name)}]", content)
    if files := sorted(data.get("files", {}).items()):
        lines += ["", f"[{prefix}files]", *(f"{toml_key(key)} = {_block(text)}" for key, text in files)]
    return lines


def _table(header: str, content: dict[str, Any]) -> list[str]:
    return ["", header, *(f"{toml_key(key)} = {toml_value(value)}" for key, value in content.items())]


def toml_key(key: str) -> str:
    return key if re.fullmatch(r"[A-Za-z0-9_-]+", key) else toml_value(key)


def toml_value(value: object) -> str:
    """One line of TOML for JSON-like data."""
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{toml_key(k)} = {toml_value(v)}" for k, v in value.items()) + " }"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(toml_value, value)) + "]"
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")


def _block(text: str) -> str:
    """Lines as they are, where a literal string can hold them."""
    return toml_value(text) if re.search(r"'''|[\x00-\x08\x0b-\x1f\x7f]", text) else f"'''\n{text}'''"
