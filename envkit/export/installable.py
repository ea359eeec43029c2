"""A pylock.toml or a requirements file for one platform.

Neither can say how to compile a source, so envkit's own wheels go in a folder beside the file.
"""

import re
import shutil
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote, unquote

from envkit import parallel
from envkit.build import compile_wheels
from envkit.cache import Cache
from envkit.errors import InputError
from envkit.fetch.store import CONNECTIONS, Store
from envkit.files import replacing, sha256_file, write_text
from envkit.lock.file import toml_value
from envkit.lock.model import Lock, Package, Use
from envkit.platforms import Cpu
from envkit.process import redact
from envkit.project import Locked
from envkit.variants import split_label

FOLDER = "wheels"


@dataclass(frozen=True)
class Wheel:
    name: str
    version: str
    filename: str
    size: int
    sha256: str
    package: Package | None = None
    """Set if installers can download it."""
    path: Path | None = None
    """Set if it must go with the exported file."""


def require_own_packages(lock: Lock, cpu: Cpu) -> None:
    if cpu in lock.bases and (provided := lock.bases[cpu].provided):
        raise InputError(
            f"The base image provides {', '.join(list(provided)[:3])}, which cannot be installed outside it.",
            remedy="Use the image, or a stack without `provided`.",
        )


def image_wheels(locked: Locked, cpu: Cpu, store: Store) -> list[Wheel]:
    """Compiles what is not in the cache. Variant labels are taken off, since installers do not read them."""
    require_own_packages(locked.lock, cpu)
    wheels = []
    for package in locked.lock.select(Use.image(cpu), "wheel"):
        facts = (package.name, package.version, plain_filename(package), package.size, package.sha256)
        is_carried = package.origin == "local" or bool(package.variant)
        wheels.append(
            Wheel(*facts, path=store.fetch(package)) if is_carried else Wheel(*facts, package=package)
        )
    for name, path in compile_wheels(locked, cpu, store.cache, offline=store.offline).items():
        version = path.name.split("-")[1]
        wheels.append(Wheel(name, version, path.name, path.stat().st_size, sha256_file(path), path=path))
    return sorted(wheels, key=lambda wheel: wheel.name)


def plain_filename(package: Package) -> str:
    return split_label(unquote(package.filename))[0]


def copy_into(folder: Path, files: Iterable[tuple[str, Path]]) -> list[Path]:
    copies = []
    for name, path in files:
        with replacing(folder / name) as staged:
            shutil.copyfile(path, staged)
        copies.append(folder / name)
    return copies


def export_pylock(locked: Locked, cpu: Cpu, out: Path, cache: Cache, *, offline: bool = False) -> list[Path]:
    if not re.fullmatch(r"pylock(\.[^.]+)?\.toml", out.name):
        raise InputError(
            f"Installers do not take a lock named {out.name}.",
            remedy="Name it pylock.toml or pylock.NAME.toml.",
        )
    store = Store(cache, locked, offline)
    wheels = image_wheels(locked, cpu, store)
    if offline and any(wheel.package and wheel.package.origin != "url" for wheel in wheels):
        raise InputError(
            "A pylock.toml holds each wheel's address, which only its index knows.",
            remedy="Leave out --offline, or use --format requirements.",
        )
    lines = [
        f"# Written by `envkit export`. {_built_for(locked.lock, cpu)}",
        'lock-version = "1.0"',
        'created-by = "envkit"',
        f'requires-python = "=={_series(locked.lock)}.*"',
        f"environments = [\"sys_platform == 'linux' and platform_machine == '{cpu}'\"]",
    ]
    lines += ["packages = []"] * (not wheels)
    for entry in parallel.each(lambda wheel: _pylock_entry(wheel, store), wheels, CONNECTIONS):
        lines += ["", "[[packages]]", *(f"{key} = {toml_value(value)}" for key, value in entry.items())]
    return _write(out, lines, wheels)


def _pylock_entry(wheel: Wheel, store: Store) -> dict[str, object]:
    entry: dict[str, object] = {"name": wheel.name, "version": wheel.version}
    place = {"url": _url(wheel.package, store)} if wheel.package else {"path": f"{FOLDER}/{wheel.filename}"}
    if wheel.package and wheel.package.origin != "url":
        entry["index"] = redact(store.addresses.bases(wheel.package.origin)[0])
    file = {"name": wheel.filename, **place, "size": wheel.size, "hashes": {"sha256": wheel.sha256}}
    return entry | {"wheels": [file]}


def export_requirements(
    locked: Locked, cpu: Cpu, out: Path, cache: Cache, *, offline: bool = False
) -> list[Path]:
    """Packages of the default index go by name, so that the installing user's own mirror serves them."""
    store = Store(cache, locked, offline)
    wheels = image_wheels(locked, cpu, store)
    lines = [
        f"# Written by `envkit export`. {_built_for(locked.lock, cpu)}",
        "# Install with `pip install --no-deps -r FILE` or `uv pip sync FILE`.",
        "--only-binary :all:",
        *[f"--find-links {FOLDER}"] * any(wheel.path for wheel in wheels),
    ]
    for wheel in wheels:
        wanted = f"{wheel.name}=={wheel.version}"
        if wheel.package and wheel.package.origin != "pypi":
            if offline and wheel.package.origin != "url":
                raise InputError(
                    f"Only its index knows the address of {wheel.name}.", remedy="Leave out --offline."
                )
            wanted = f"{wheel.name} @ {_url(wheel.package, store)}"
        lines.append(f"{wanted} \\\n    --hash=sha256:{wheel.sha256}")
    return _write(out, lines, wheels)


def _url(package: Package, store: Store) -> str:
    """Escaped, so that an index's text cannot become an option of the installer."""
    url = redact(next(store.addresses.urls(package))).partition("#")[0]
    if package.origin != "url":
        # A query on an index's link is a signature, good for this user only.
        url = url.partition("?")[0]
    return quote(url, safe=":/?&=%+~,!@[]")


def _series(lock: Lock) -> str:
    return lock.stack.python.rpartition(".")[0]


def _built_for(lock: Lock, cpu: Cpu) -> str:
    return (
        f"For Python {_series(lock)} on Linux {cpu}, CUDA {lock.stack.cuda} and {', '.join(lock.stack.gpus)}."
    )


def _write(out: Path, lines: list[str], wheels: list[Wheel]) -> list[Path]:
    copies = copy_into(out.parent / FOLDER, ((wheel.filename, wheel.path) for wheel in wheels if wheel.path))
    write_text(out, "\n".join(lines) + "\n")
    return [out, *copies]
