"""Python, the CUDA 12 compiler and the definition's `conda-packages`, from conda-forge.

Most relocks ask conda nothing, so rattler is imported only where it is used.
"""

from __future__ import annotations

import contextlib
import datetime
import functools
import re
from collections.abc import Collection, Coroutine, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from envkit.in_image.common.resources import usable_cores
from envkit.model.lock import Package
from envkit.model.platforms import CPUS, NAMES, Cpu
from envkit.model.stack import conda_name
from envkit.store import kinds
from envkit.store.downloads import Downloader
from envkit.support import parallel
from envkit.support.errors import FetchError, InputError

if TYPE_CHECKING:
    import rattler

T = TypeVar("T")

ORIGIN = "conda-forge"


class Channel:
    def __init__(self, downloader: Downloader, exclude_newer: str | None, glibc: str) -> None:
        self._downloader = downloader
        self._cutoff = datetime.datetime.fromisoformat(exclude_newer) if exclude_newer else None
        self._glibc = glibc

    @functools.cached_property
    def _url(self) -> str:
        return self._downloader.addresses.bases(ORIGIN)[0]

    @functools.cached_property
    def _gateway(self) -> rattler.Gateway:
        import rattler

        # rattler hangs if it cannot start its threads.
        parallel.require_threads(usable_cores() + 4)
        return rattler.Gateway(cache_dir=self._downloader.cache.folder(kinds.CONDA))

    def _await(self, work: Coroutine[Any, Any, T]) -> T:
        import asyncio

        from rattler.exceptions import GatewayError

        try:
            return asyncio.run(work)
        except GatewayError as error:
            raise FetchError(
                f"Cannot read {ORIGIN}: {str(error).splitlines()[0]}",
                remedy=f"Check the network, or set `{ORIGIN}` under [mirrors] in envkit's config.",
            ) from None

    def _records(self, cpu: Cpu, spec: str) -> list[rattler.RepoDataRecord]:
        import rattler

        subdirs = [rattler.Subdir(NAMES[cpu].conda), rattler.Subdir("noarch")]
        found = self._await(self._gateway.query([self._url], subdirs, [spec], recursive=False))
        records = (record for group in found for record in group)
        return [r for r in records if not (self._cutoff and r.timestamp and r.timestamp > self._cutoff)]

    def python(self, wanted: str) -> dict[Cpu, list[Package]]:
        """The newest patch version that both CPUs have, since either may write the other's bytecode."""
        from rattler import Version
        from rattler.exceptions import SolverError

        spec = f"python {wanted}.*" if wanted.count(".") == 1 else f"python =={wanted}"
        offered = [{str(record.version) for record in self._records(cpu, spec)} for cpu in CPUS]
        final = [version for version in set.intersection(*offered) if version.replace(".", "").isdigit()]
        minor = int(wanted.split(".")[1])
        build = "*_cpython" if minor < 13 else f"*_cp3{minor}"
        for version in sorted(final, key=Version, reverse=True):
            # A cut-off date or a partial mirror can leave a version without its dependencies.
            with contextlib.suppress(SolverError):
                return {cpu: self._solve(cpu, f"python =={version} {build}") for cpu in CPUS}
        raise InputError(
            f"python: {ORIGIN} has no Python {wanted} that installs on both CPUs.",
            remedy="Choose another version, or move `exclude-newer`.",
        )

    def install(self, cpu: Cpu, specs: Sequence[str], old: Sequence[Package]) -> list[Package]:
        """`specs` with their dependencies. The `old` pins stay, unless the specs rule them out."""
        from rattler.exceptions import InvalidMatchSpecError, SolverError

        pins = {package.name: package for package in old}
        asked = {conda_name(spec) for spec in specs}
        tries = [[*pins.values()], [pin for pin in pins.values() if pin.name not in asked], []]
        try:
            for kept in tries[:-1] if pins else ():
                with contextlib.suppress(SolverError):
                    return self._solve(cpu, *specs, constraints=[_exactly(pin) for pin in kept])
            return self._solve(cpu, *specs)
        except (SolverError, InvalidMatchSpecError) as error:
            raise InputError(
                f"conda-packages: these cannot be resolved for {cpu}:\n{str(error).strip()}",
                remedy="Correct the name, loosen its version, or move `exclude-newer`.",
            ) from None

    def _solve(self, cpu: Cpu, *specs: str, constraints: Sequence[str] = ()) -> list[Package]:
        import rattler

        system = [
            rattler.GenericVirtualPackage(
                rattler.PackageName(name), rattler.Version(version), rattler.BuildString("0")
            )
            for name, version in (("__glibc", self._glibc), ("__linux", "4.18"), ("__unix", "0"))
        ]
        subdirs = [rattler.Subdir(NAMES[cpu].conda), rattler.Subdir("noarch")]
        solving = rattler.solve(
            [self._url],
            specs,
            self._gateway,
            subdirs,
            virtual_packages=system,
            exclude_newer=self._cutoff,
            constraints=constraints,
        )
        records = self._await(solving)
        for record in records:
            if record.noarch.python and record.name.normalized in map(conda_name, specs):
                raise InputError(
                    f"conda-packages: {record.name.normalized} is a Python package.",
                    remedy="Put it in `dependencies`, so that the image's Python has it.",
                )
        names = {record.name.normalized for record in records}
        return [_package(record, names) for record in records]

    def newest(self, cpu: Cpu, names: Sequence[str], cuda: str) -> list[Package] | None:
        """Those packages of one toolkit without their dependencies, or None if the channel lacks any."""
        found = [self._records(cpu, f"{name.format(subdir=NAMES[cpu].conda)} {cuda}.*") for name in names]
        if not all(found):
            return None
        return [
            _package(max(records, key=lambda r: (r.version, r.build_number, r.file_name)))
            for records in found
        ]


def is_met(spec: str, versions: Mapping[str, str]) -> bool:
    """Whether a pin is known to fit. One for a spec that names a build is left to the solver."""
    import rattler
    from rattler.exceptions import InvalidMatchSpecError

    with contextlib.suppress(InvalidMatchSpecError, KeyError):
        wanted, version = rattler.MatchSpec(spec), rattler.Version(versions[conda_name(spec)])
        return not wanted.build and (
            not wanted.version or rattler.VersionSpec(wanted.version).matches(version)
        )
    return False


def _exactly(pin: Package) -> str:
    build = re.sub(r"\.(conda|tar\.bz2)$", "", pin.filename).rpartition("-")[2]
    return f"{pin.name} =={pin.version} {build}"


def _package(record: rattler.RepoDataRecord, beside: Collection[str] = ()) -> Package:
    return Package(
        name=record.name.normalized,
        version=str(record.version),
        origin=ORIGIN,
        path=f"{record.subdir}/{record.file_name}",
        size=record.size or 0,
        sha256=(record.sha256 or b"").hex(),
        requires=tuple(sorted({name for name in map(conda_name, record.depends) if name in beside})),
    )
