"""A pylock.toml or a requirements file for one platform.

Neither can say how to compile a source, so envkit's own wheels go in a folder beside the file.
"""

import copy
import re
import shutil
import zipfile
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

from packaging import pylock
from packaging.markers import Marker
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from envkit.export.request import Export
from envkit.in_image.common.redaction import holds_token, without_login
from envkit.model.lock import Lock, Package, Use
from envkit.model.lock_file import toml_value
from envkit.model.platforms import Cpu
from envkit.model.variants import split_label
from envkit.store.downloads import CONNECTIONS, Downloader
from envkit.support import parallel
from envkit.support.errors import InputError
from envkit.support.files import replacing, sha256_file, write_text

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


def list_wheels(
    lock: Lock, cpu: Cpu, compiled: Mapping[str, Path], downloader: Downloader, scratch: Path
) -> list[Wheel]:
    """Variant labels are taken off, since installers do not read them. Some wheels lie in `scratch`."""
    wheels, made = [], dict(compiled)
    for package in lock.select(Use.image(cpu), "wheel"):
        facts = (package.name, package.version, plain_filename(package), package.size, package.sha256)
        if package.omit:
            made[package.name] = _without_omitted(package, downloader.fetch(package), scratch)
        elif package.origin == "local" or package.variant:
            wheels.append(Wheel(*facts, path=downloader.fetch(package)))
        else:
            wheels.append(Wheel(*facts, package=package))
    for name, path in made.items():
        version = path.name.split("-")[1]
        wheels.append(Wheel(name, version, path.name, path.stat().st_size, sha256_file(path), path=path))
    return sorted(wheels, key=lambda wheel: wheel.name)


def _without_omitted(package: Package, wheel: Path, folder: Path) -> Path:
    """Of two wheels with one file, an installer keeps whichever it wrote last. So the loser goes without."""

    def is_kept(name: str) -> bool:
        return re.sub(r"^[^/]+\.data/(purelib|platlib)/", "", name) not in package.omit

    # Installers prefer the higher build number to the index's wheel of this version.
    name, version, *build, python, abi, platform = plain_filename(package).split("-")
    path = folder / "-".join([name, version, f"1{''.join(build)}envkit", python, abi, platform])
    with zipfile.ZipFile(wheel) as old, zipfile.ZipFile(path, "w") as new:
        for member in (member for member in old.infolist() if is_kept(member.filename)):
            with old.open(member) as source, new.open(copy.copy(member), "w") as out:
                if re.fullmatch(r"[^/]+\.dist-info/RECORD", member.filename):
                    lines = source.read().decode().splitlines(keepends=True)
                    out.write(
                        "".join(it for it in lines if is_kept(it.rsplit(",", 2)[0].strip('"'))).encode()
                    )
                else:
                    shutil.copyfileobj(source, out)
    return path


def _wheels_of(job: Export) -> list[Wheel]:
    require_own_packages(job.locked.lock, job.cpu)
    return list_wheels(job.locked.lock, job.cpu, job.builder.wheels(), job.builder.downloader, job.scratch)


def plain_filename(package: Package) -> str:
    return split_label(package.filename)[0]


def copy_into(folder: Path, files: Iterable[tuple[str, Path]]) -> list[Path]:
    copies = []
    for name, path in files:
        with replacing(folder / name) as staged:
            shutil.copyfile(path, staged)
        copies.append(folder / name)
    return copies


def write_pylock(job: Export) -> list[Path]:
    if not pylock.is_valid_pylock_path(job.out):
        raise InputError(
            f"Installers do not take a lock named {job.out.name}.",
            remedy="Name it pylock.toml or pylock.NAME.toml.",
        )
    lock, downloader, wheels = job.locked.lock, job.builder.downloader, _wheels_of(job)
    if downloader.cache.offline and any(wheel.package and wheel.package.origin != "url" for wheel in wheels):
        raise InputError(
            "A pylock.toml holds each wheel's address, which only its index knows.",
            remedy="Leave out --offline, or use --format requirements.",
        )
    document = pylock.Pylock(
        lock_version=Version("1.0"),
        created_by="envkit",
        requires_python=SpecifierSet(f"=={_series(lock)}.*"),
        environments=[Marker(f"sys_platform == 'linux' and platform_machine == '{job.cpu}'")],
        packages=parallel.each(lambda wheel: _pylock_entry(wheel, downloader), wheels, CONNECTIONS),
    ).to_dict()
    lines = [f"# Written by `envkit export`. {_built_for(lock, job.cpu)}"]
    lines += [f"{key} = {toml_value(it)}" for key, it in document.items() if key != "packages" or not it]
    for entry in document["packages"]:
        lines += ["", "[[packages]]", *(f"{key} = {toml_value(value)}" for key, value in entry.items())]
    return _write(job.out, lines, wheels)


def _pylock_entry(wheel: Wheel, downloader: Downloader) -> pylock.Package:
    package = wheel.package
    file = pylock.PackageWheel(
        name=wheel.filename,
        url=_url(package, downloader) if package else None,
        path=None if package else f"{FOLDER}/{wheel.filename}",
        size=wheel.size,
        hashes={"sha256": wheel.sha256},
    )
    index = _index(package, downloader) if package and package.origin != "url" else None
    return pylock.Package(
        name=canonicalize_name(wheel.name), version=Version(wheel.version), index=index, wheels=[file]
    )


def write_requirements(job: Export) -> list[Path]:
    """Packages of the default index go by name, so that the installing user's own mirror serves them."""
    lock, downloader, wheels = job.locked.lock, job.builder.downloader, _wheels_of(job)
    lines = [
        f"# Written by `envkit export`. {_built_for(lock, job.cpu)}",
        "# Install with `pip install --no-deps -r FILE` or `uv pip sync FILE`.",
        "--only-binary :all:",
    ]
    if any(wheel.path for wheel in wheels):
        lines.append(f"--find-links {FOLDER}")
    for wheel in wheels:
        wanted = f"{wheel.name}=={wheel.version}"
        if wheel.package and wheel.package.origin != "pypi":
            if downloader.cache.offline and wheel.package.origin != "url":
                raise InputError(
                    f"Only its index knows the address of {wheel.name}.", remedy="Leave out --offline."
                )
            wanted = f"{wheel.name} @ {_url(wheel.package, downloader)}"
        lines.append(f"{wanted} \\\n    --hash=sha256:{wheel.sha256}")
    return _write(job.out, lines, wheels)


def _index(package: Package, downloader: Downloader) -> str:
    address = without_login(downloader.addresses.bases(package.origin)[0]).partition("?")[0]
    if holds_token(address):
        raise InputError(
            f"The file would hold the address of {package.name}, and {address} has a token in its path.",
            remedy="Export with an address whose login is a user and a password, or use `envkit bundle`.",
        )
    return address


def _url(package: Package, downloader: Downloader) -> str:
    """Escaped, so that an index's text cannot become an option of the installer."""
    if package.origin == "url":
        # A mirror with a token is this user's own, so others get the address that the definition names.
        mirrored = downloader.addresses.redirect(package.path)
        url = package.path if holds_token(mirrored) else mirrored
    else:
        _index(package, downloader)
        # A query on an index's link is a signature, good for this user only.
        url = next(downloader.addresses.urls(package)).partition("?")[0]
    url = without_login(url).partition("#")[0]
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
