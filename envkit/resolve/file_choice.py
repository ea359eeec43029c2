"""Turns a pinned version into the locked file that one CPU gets: a wheel, or else a source archive."""

import contextlib
import functools
import logging
from collections.abc import Sequence

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from envkit.in_image.common.index_pages import Link
from envkit.model.definition import Definition
from envkit.model.lock import File, Package, Source
from envkit.model.platforms import Cpu, marker_environment
from envkit.resolve import index_files, sources
from envkit.resolve.kept_pins import KeptPins
from envkit.resolve.recipes import Recipes
from envkit.resolve.users_indexes import UsersIndexes
from envkit.resolve.uv import Pin
from envkit.store.downloads import Downloader
from envkit.support.errors import FetchError, InputError, NotFoundError
from envkit.support.once import Once

log = logging.getLogger(__name__)


def as_package(name: str, version: str, file: File) -> Package:
    fields = file.model_dump(include=set(File.model_fields))
    return Package(name=name, version=str(Version(version)), **fields)


@functools.cache
def _parsed(text: str) -> Requirement:
    return Requirement(text)


def users_bounds(definition: Definition, name: str, cpu: Cpu) -> SpecifierSet:
    """All that the definition says about the version of one package on that CPU."""
    texts = (*definition.dependencies, *definition.constraint_dependencies, *definition.override_dependencies)
    requirements = [it for it in map(_parsed, texts) if canonicalize_name(it.name) == name]
    markers = marker_environment(cpu, definition.python or "3.12")
    applying = (it for it in requirements if not it.marker or it.marker.evaluate(markers))
    return SpecifierSet(",".join(str(requirement.specifier) for requirement in applying))


def exact_pins(definition: Definition, name: str, cpu: Cpu) -> list[str]:
    bounds = users_bounds(definition, name, cpu)
    return sorted(it.version for it in bounds if it.operator in ("==", "===") and "*" not in it.version)


def _of_version(links: Sequence[Link], pin: str) -> list[Link]:
    """A pin with no label, such as 2.10.0, also means 2.10.0+cu129."""
    allowed = SpecifierSet(f"=={pin}", prereleases=True)
    return [
        link for link in links if (version := index_files.version_of(link.filename)) and version in allowed
    ]


class FileChoice:
    def __init__(
        self,
        definition: Definition,
        cpu: Cpu,
        ranks: index_files.Ranks,
        origins: Sequence[str],
        recipes: Recipes,
        downloader: Downloader,
        kept: KeptPins,
        once: Once,
    ) -> None:
        """`origins` are the indexes to search, in order, ending with the default one.

        The CPUs share `once`, so that a file is read and a warning is given only for the first.
        """
        self.cpu, self.ranks = cpu, ranks
        self._definition, self._origins, self._recipes = definition, origins, recipes
        self._downloader, self._kept = downloader, kept
        self._assigned = {name: it.index for name, it in definition.sources_for(cpu).items() if it.index}
        self.once = once

    @functools.cached_property
    def users_indexes(self) -> UsersIndexes:
        return UsersIndexes(self._definition, self._downloader)

    def origin_of(self, name: str) -> str:
        """The index that the definition assigns, or else the first that has the package, as in uv."""
        if name in self._assigned:
            return f"index:{self._assigned[name]}"
        *earlier, last = self._kept.origins(name, self._origins)
        for origin in earlier:
            # PyTorch's index answers 403 for what it lacks. uv has already stopped at any real failure.
            with contextlib.suppress(FetchError):
                if self._downloader.addresses.page(origin, name):
                    return origin
        return last

    def has_left_its_index(self, pin: Pin) -> bool:
        return bool(pin.origin) and pin.origin not in self._kept.origins(pin.name, self._origins)

    def page(self, origin: str, name: str) -> list[Link]:
        try:
            if page := self._downloader.addresses.page(origin, name):
                return page
            reason = "its page is empty"
        except NotFoundError as error:
            reason = error.message
        raise NotFoundError(
            f"{name} is to come from {origin}, which does not list it: {reason}",
            remedy="Check that index and your login. To take the package from another index, "
            f"name that one in `sources.{name}`, or delete the lock.",
        )

    def links(self, origin: str, name: str) -> list[Link]:
        """The files that `exclude-newer` leaves.

        PyTorch's index dates some files by when they were last copied. So on an index that the definition
        names, the date hides neither a locked file nor the only wheels of a version that is pinned exactly.
        """
        page = self.page(origin, name)
        links = index_files.uploaded_before(page, self._definition.exclude_newer)
        if origin == "pypi" or len(links) == len(page):
            return links
        wanted = {link.filename for link in links}
        wanted.update(wheel.filename for wheel in self._kept.wheels if wheel.origin == origin)
        for pin in exact_pins(self._definition, name, self.cpu):
            if not self._has_wheel(links, pin):
                wanted.update(link.filename for link in _of_version(page, pin))
        return [link for link in page if link.filename in wanted]

    def _has_wheel(self, links: Sequence[Link], pin: str) -> bool:
        wheels = [link for link in _of_version(links, pin) if link.filename.endswith(".whl")]
        return any(
            index_files.best_file([it], str(index_files.version_of(it.filename)), self.ranks) for it in wheels
        )

    def releases(self, name: str, origin: str = "") -> dict[Version, Link]:
        """The best wheel of each release that has one for this CPU, newest first, without yanked ones."""
        by_version: dict[Version, list[Link]] = {}
        for link in self.links(origin or self.origin_of(name), name):
            is_offered = link.filename.endswith(".whl") and not link.yanked
            if is_offered and (version := index_files.version_of(link.filename)):
                by_version.setdefault(version, []).append(link)
        return {
            version: best
            for version in sorted(by_version, reverse=True)
            if (best := index_files.best_file(by_version[version], str(version), self.ranks))
        }

    def newest_wheel(self, name: str, allowed: SpecifierSet, origin: str) -> Package | None:
        for old in self.kept_files(name):
            if isinstance(old, Package) and old.version in allowed:
                return as_package(name, old.version, old)
        releases = self.releases(name, origin)
        if version := max(allowed.filter(releases), default=None):
            return as_package(name, str(version), self.lock_file(origin, releases[version]))
        return None

    def kept_files(self, name: str) -> list[Package | Source]:
        """The old lock's files of a package that this CPU can take from an index."""
        wheels = [it for it in self._kept.wheels if it.name == name and it.origin not in ("url", "local")]
        fitting = [
            it for it in wheels if index_files.best_file([Link(it.filename, "")], it.version, self.ranks)
        ]
        built = [it for it in self._kept.sources if it.name == name and self.cpu in it.platforms]
        return [*fitting, *(it for it in built if it.archive and it.archive.origin not in ("url", "local"))]

    def has_file(self, pin: Pin) -> bool:
        if self._kept_file(pin, pin.origin):
            return True
        return bool(index_files.best_file(self.links(pin.origin, pin.name), pin.version, self.ranks))

    def choose(self, pin: Pin) -> Package | Source:
        origin = pin.origin or self.origin_of(pin.name)
        file = self._kept_file(pin, origin) or self._new_file(pin, origin)
        if file.filename.endswith(".whl"):
            return as_package(pin.name, pin.version, file)
        recipe = self._recipes.get(pin.name)
        return self.once.get(
            ("source", file.sha256),
            lambda: sources.lock_archive(pin.name, file, "", recipe, self._downloader, pin.version),
        )

    def _kept_file(self, pin: Pin, origin: str) -> File | None:
        olds: list[File | None] = [
            source.archive
            for source in self._kept.sources
            if source.name == pin.name and self.cpu in source.platforms
        ]
        if not self._recipes.builds_source(pin.name):
            # A source that was locked in place of a wheel stays only while that is asked for.
            olds = [] if pin.name in self._kept.no_binary else olds
            olds += [wheel for wheel in self._kept.wheels if wheel.name == pin.name]
        files = {file.filename: file for file in olds if file and file.origin == origin}
        link = index_files.best_file([Link(filename, "") for filename in files], pin.version, self.ranks)
        return files[link.filename] if link else None

    def _new_file(self, pin: Pin, origin: str) -> File:
        needs_source = self._recipes.builds_source(pin.name)
        links = self.links(origin, pin.name)
        link = index_files.best_file(links, pin.version, {} if needs_source else self.ranks)
        if not link:
            missing = (
                "source archive to build" if needs_source else f"wheel for {self.cpu} and no source archive"
            )
            raise InputError(
                f"{pin.name} {pin.version} has no {missing}.",
                remedy=f"Choose another version, or give `sources.{pin.name}` a git repository.",
                cause="no-wheel-for-platform",
            )
        if origin == "pypi":
            self.users_indexes.require_same(pin.name, self.page(origin, pin.name), link.filename)
            if self._definition.exclude_newer and not link.uploaded:
                message = "`exclude-newer` lets %s pass, like any file that the default index gives no date."
                self.once.get("undated", lambda: log.warning(message, link.filename))
        return self.lock_file(origin, link)

    def lock_file(self, origin: str, link: Link) -> File:
        """Downloads the file only if its index does not give both its size and its hash."""
        if link.sha256 and link.size:
            return File(origin=origin, path=link.filename, size=link.size, sha256=link.sha256)
        url = self._downloader.addresses.with_credentials(link.url, origin)
        file = self.once.get(("file", url), lambda: self._downloader.measure(origin, link.filename, url))
        if link.sha256 not in ("", file.sha256):
            raise FetchError(
                f"{link.filename} does not have the sha256 that its index lists.", cause="hash-mismatch"
            )
        return file
