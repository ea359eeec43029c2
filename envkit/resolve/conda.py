"""Python, the CUDA 12 compiler and the definition's `conda-packages`, from conda-forge."""

import contextlib
import json
import os
import re
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from envkit.model.lock import Package
from envkit.model.platforms import CPUS, NAMES, Cpu
from envkit.model.stack import conda_name
from envkit.net import trust
from envkit.store import kinds
from envkit.store.downloads import Downloader
from envkit.support import parallel, process
from envkit.support.errors import EnvkitError, FetchError, InputError

ORIGIN = "conda-forge"

_Record = dict[str, Any]


class Channel:
    def __init__(self, downloader: Downloader, exclude_newer: str | None, glibc: str) -> None:
        self._downloader, self._cutoff, self._glibc = downloader, exclude_newer, glibc

    def _ask(self, question: str, *arguments: object, subject: str = "") -> list[list[_Record]]:
        """`question` is a method of `conda_solver.Solver`."""
        cache = self._downloader.cache
        settings = {
            "url": self._downloader.addresses.bases(ORIGIN)[0],
            "cache": str(cache.folder(kinds.CONDA)),
            "cutoff": self._cutoff,
            "glibc": self._glibc,
            "offline": cache.offline,
        }
        # rattler hangs if it cannot start its threads.
        parallel.require_threads(parallel.usable_cores() + 5)
        with trust.child_environment() as env:
            done = process.capture(
                [sys.executable, "-P", Path(__file__).with_name("conda_solver.py")],
                env=env | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
                stdin=json.dumps({"settings": settings, "question": question, "arguments": arguments}),
            )
        if not done.stdout:
            raise EnvkitError(f"The solver for {ORIGIN} failed:\n{done.stderr.strip()}")
        answer = json.loads(done.stdout)
        if not answer.get("groups"):
            cache.require_network(f"Choosing packages from {ORIGIN}")
        if "unreachable" in answer:
            raise FetchError(
                f"Cannot read {ORIGIN}: {answer['unreachable']}",
                remedy=f"Check the network, or set `{ORIGIN}` under [mirrors] in envkit's config.",
            )
        if "unsolvable" in answer:
            raise InputError(
                f"{subject}:\n{answer['unsolvable']}",
                remedy="Correct the name, loosen its version, or move `exclude-newer`.",
            )
        return list(answer["groups"])

    def python(self, wanted: str) -> dict[Cpu, list[Package]]:
        """The newest patch version that both CPUs have, since either may write the other's bytecode."""
        spec = f"python {wanted}.*" if wanted.count(".") == 1 else f"python =={wanted}"
        minor = int(wanted.split(".")[1])
        build = "*_cpython" if minor < 13 else f"*_cp3{minor}"
        if groups := self._ask("python", [NAMES[cpu].conda for cpu in CPUS], spec, build):
            return dict(zip(CPUS, map(_packages, groups), strict=True))
        raise InputError(
            f"python: {ORIGIN} has no Python {wanted} that installs on both CPUs.",
            remedy="Choose another version, or move `exclude-newer`.",
        )

    def install(self, cpu: Cpu, specs: Sequence[str], old: Sequence[Package]) -> list[Package]:
        """`specs` with their dependencies. The `old` pins stay, unless the specs rule them out."""
        pins, asked = {pin.name: _exactly(pin) for pin in old}, set(map(conda_name, specs))
        tries = [[*pins.values()], [pin for name, pin in pins.items() if name not in asked]] if pins else []
        subject = f"conda-packages: these cannot be resolved for {cpu}"
        (records,) = self._ask("install", NAMES[cpu].conda, specs, tries, subject=subject)
        for record in records:
            if record["is_python"] and record["name"] in asked:
                raise InputError(
                    f"conda-packages: {record['name']} is a Python package.",
                    remedy="Put it in `dependencies`, so that the image's Python has it.",
                )
        return _packages(records)

    def newest(self, cpu: Cpu, names: Sequence[str], cuda: str) -> list[Package] | None:
        """Those packages of one toolkit without their dependencies, or None if the channel lacks any."""
        subdir = NAMES[cpu].conda
        groups = self._ask("newest", subdir, [f"{name.format(subdir=subdir)} {cuda}.*" for name in names])
        return [_packages(records)[0] for records in groups] if all(groups) else None

    def releases(self, cpu: Cpu, name: str) -> list[Package]:
        """All of one package, oldest first, less the builds for Jetson boards."""
        (records,) = self._ask("releases", NAMES[cpu].conda, name)
        return _packages([it for it in records if not any("tegra" in spec for spec in it["depends"])])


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


def _packages(records: Sequence[_Record]) -> list[Package]:
    """Each requires only others among these."""
    names = {record["name"] for record in records}
    return [
        Package(
            origin=ORIGIN,
            requires=tuple(sorted(names.intersection(map(conda_name, record["depends"])))),
            **{key: record[key] for key in ("name", "version", "path", "size", "sha256")},
        )
        for record in records
    ]
