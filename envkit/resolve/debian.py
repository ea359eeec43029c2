"""Debian packages with their dependencies, from archives whose signatures are verified.

Most relocks ask Debian nothing, so what reads its lists is imported only where it is used.
"""

from __future__ import annotations

import datetime
import email.utils
import functools
import json
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from envkit.in_image.common import locations
from envkit.model.definition import AptRepository
from envkit.model.lock import File, Package
from envkit.model.platforms import CPUS, NAMES, Cpu
from envkit.net import http
from envkit.resolve.sets import reached
from envkit.store import kinds
from envkit.store.downloads import Downloader
from envkit.support import parallel, shipped
from envkit.support.errors import FetchError, InputError
from envkit.support.files import holds_json, sha256_json

if TYPE_CHECKING:
    from debian.deb822 import Release

    from envkit.resolve.apt_index import Fields, Index

SNAPSHOT_FORMAT = "%Y%m%dT%H%M%SZ"


def verified_release(signed: bytes, suite: str) -> Release:
    import pysequoia
    from debian.deb822 import Release

    keys = pysequoia.Cert.split_file(str(shipped.DATA / "debian-archive-keyring.gpg"))
    try:
        release = Release(pysequoia.verify(signed, store=lambda _: keys).bytes)
    except RuntimeError:
        raise FetchError("its signature is not Debian's") from None
    if release["Codename"] != suite:
        raise FetchError(f"it describes {release['Codename']}")
    return release


def _signed_release(base: str, folder: str, key: Path) -> Release:
    """Of a repository that the definition names, which may sign its release file in either way."""
    import pysequoia
    from debian.deb822 import Release

    try:
        keys = pysequoia.Cert.split_file(str(key))
    except RuntimeError:
        keys = []
    if not keys:
        raise InputError(f"{key} holds no OpenPGP key.", remedy="Save the repository's public key there.")
    try:
        try:
            return Release(pysequoia.verify(_get(base, f"{folder}InRelease"), store=lambda _: keys).bytes)
        except FetchError:
            text, signature = (_get(base, folder + name) for name in ("Release", "Release.gpg"))
            pysequoia.verify(text, store=lambda _: keys, signature=pysequoia.Sig.from_bytes(signature))
            return Release(text)
    except RuntimeError as error:
        reason = str(error).partition("\n")[0]
        raise FetchError(f"{base}: {key.name} does not verify its signature ({reason})") from None


def _get(base: str, path: str) -> bytes:
    return http.get(locations.join(base, path)).content


class Archive:
    def __init__(
        self, suite: str, downloader: Downloader, repositories: Sequence[tuple[AptRepository, Path]] = ()
    ) -> None:
        """Each of `repositories` comes with the path of its key."""
        self._suite, self._downloader, self._repositories = suite, downloader, repositories
        self._indexes: dict[str, Index] = {}
        self._read: dict[str, Release] = {}

    def _release(self, origin: str, title: str, read: Callable[[str], Release]) -> Release:
        self._downloader.cache.require_network(f"Reading {title}")
        problems = [f"Cannot read {title}:"]
        for base in () if origin in self._read else self._downloader.addresses.bases(origin):
            try:
                self._read[origin] = read(base)
                break
            except FetchError as error:
                problems.append(error.message if "://" in error.message else f"{base}: {error.message}")
        if origin not in self._read:
            remedy = f"Check the address, or set `{origin}` under [mirrors] in envkit's config."
            raise FetchError("\n  ".join(problems), remedy=remedy)
        return self._read[origin]

    @functools.cached_property
    def _releases(self) -> dict[str, Release]:
        def release(origin: str, suite: str) -> Release:
            path = f"dists/{suite}/InRelease"
            return self._release(
                origin, f"Debian's {suite}", lambda base: verified_release(_get(base, path), suite)
            )

        suites = {"debian": self._suite, "debian-security": f"{self._suite}-security"}
        return dict(zip(suites, parallel.each(lambda it: release(*it), suites.items(), 2), strict=True))

    @property
    def snapshot(self) -> str:
        """Half a day after the newest release file, by when the snapshot archive has taken it in."""
        newest = max(
            email.utils.parsedate_to_datetime(release["Date"]) for release in self._releases.values()
        )
        return (newest + datetime.timedelta(hours=12)).strftime(SNAPSHOT_FORMAT)

    def _lists(self, cpu: Cpu, others: bool) -> Iterator[File]:
        binaries = f"binary-{NAMES[cpu].debian}/"
        for origin, release in self._releases.items():
            yield _list_in(release, origin, f"dists/{release['Codename']}/", f"main/{binaries}")
        for repository, key in self._repositories if others else ():
            if cpu in (repository.platforms or CPUS):
                origin, folder = f"apt:{repository.name}", ""
                parts = [""]
                if repository.suite:
                    folder = f"dists/{repository.suite}/"
                    parts = [f"{component}/{binaries}" for component in repository.components]
                read = functools.partial(_signed_release, folder=folder, key=key)
                release = self._release(origin, f"the repository {repository.name}", read)
                yield from (_list_in(release, origin, folder, part) for part in parts)

    def security_versions(self, cpu: Cpu) -> dict[str, str]:
        """The version of each package in Debian's security archive."""
        from envkit.resolve.apt_index import Index

        lists = [file for file in self._lists(cpu, others=False) if file.origin == "debian-security"]
        return Index(((file, self._downloader.fetch(file)) for file in lists), NAMES[cpu].debian).versions()

    def closure(
        self, cpu: Cpu, names: Iterable[str], skip: Iterable[str], others: bool = False
    ) -> list[Fields]:
        """The newest versions of `names` and of all that they need, less `skip`."""
        from envkit.resolve.apt_index import Index

        names, skip, lists = sorted(set(names)), sorted(skip), list(self._lists(cpu, others))
        sources = sha256_json([cpu, [(file.origin, file.sha256) for file in lists]])

        def make(staged: Path) -> None:
            if sources not in self._indexes:
                fetched = ((file, self._downloader.fetch(file)) for file in lists)
                self._indexes[sources] = Index(fetched, NAMES[cpu].debian)
            staged.write_text(
                json.dumps(self._indexes[sources].closure(names, skip, f"{self._suite} for {cpu}"))
            )

        entry = self._downloader.cache.entry(
            kinds.DEBIAN, sha256_json([names, skip, sources]), make, holds_json
        )
        return list(json.loads(entry.read_bytes()))

    def resolve(
        self,
        cpu: Cpu,
        names: Iterable[str],
        skip: Collection[str],
        old: Sequence[Package],
        others: bool = False,
    ) -> list[Package]:
        """`names` with dependencies, less `skip`. The `old` versions stay if what is added accepts them.

        With `others`, the definition's own repositories count too. The newest version wins, as in apt.
        """
        from envkit.resolve.apt_index import admits, needs

        fresh = self.closure(cpu, names, skip, others)
        kept = {package.name: package for package in old if fits(package, cpu)}
        added = [fields for fields in fresh if fields["Package"] not in kept]
        wanted = (need for fields in added for options in needs(fields) for need in options)
        if not all(admits(need, kept[need[0]].version) for need in wanted if need[0] in kept):
            kept = {}
        chosen = {fields["Package"]: as_package(fields, kept.get(fields["Package"])) for fields in fresh}
        # An old version may need a package that the newest one has dropped.
        return reached(chosen, (kept | chosen).values(), skip)


def fits(package: Package, cpu: Cpu) -> bool:
    return not any(package.path.endswith(f"_{NAMES[other].debian}.deb") for other in CPUS if other != cpu)


def _list_in(release: Release, origin: str, folder: str, part: str) -> File:
    entries = {entry["name"].removeprefix("./"): entry for entry in release.get("SHA256", ())}
    for name in (f"{part}Packages{suffix}" for suffix in (".xz", ".gz", "")):
        if entry := entries.get(name):
            return File(origin=origin, path=folder + name, size=int(entry["size"]), sha256=entry["sha256"])
    raise InputError(
        f"{origin} lists no {folder}{part}Packages with a SHA256.",
        remedy="Check its `suite` and `components`, and name the CPUs that it serves in its `platforms`.",
    )


def as_package(fields: Fields, kept: Package | None = None) -> Package:
    requires = tuple(sorted(set(fields["requires"].split())))
    if kept:
        return kept.model_copy(update={"requires": tuple(sorted({*kept.requires, *requires}))})
    entry = {
        "name": fields["Package"],
        "version": fields["Version"],
        "origin": fields["origin"],
        "path": fields["Filename"].removeprefix("./"),
        "size": fields["Size"],
        "sha256": fields["SHA256"],
        "requires": requires,
    }
    return Package.parse(entry, f"{fields['origin']}: {fields['Package']}")
