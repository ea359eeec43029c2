"""What keeps a package of an image from its newer releases."""

import contextlib
import datetime
import functools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from envkit.diagnose.refusals.cuda_faults import wheel_cuda
from envkit.diagnose.refusals.torch_builds import other_torch
from envkit.in_image.common.index_pages import Link
from envkit.model import cuda
from envkit.model.definition import Definition
from envkit.model.fields import requirement_name
from envkit.model.lock import Package, Source
from envkit.model.platforms import marker_environment
from envkit.resolve import index_files, sources
from envkit.resolve.declared import requires_dist
from envkit.resolve.file_choice import FileChoice, as_package, users_bounds
from envkit.resolve.kept_pins import Resolved
from envkit.store.downloads import Downloader
from envkit.support.errors import EnvkitError


class Hold(NamedTuple):
    by: str
    """A package, a key of the definition, or `definition` for its own bound."""
    reason: str


@dataclass
class Holds:
    definition: Definition
    python: str
    image: Resolved
    files: FileChoice
    downloader: Downloader

    def origin(self, name: str) -> str:
        """Its index, or nothing if it comes from elsewhere."""
        found = self.image[name]
        file = found if isinstance(found, Package) else found.archive
        return file.origin if file and file.origin not in ("url", "local") else ""

    def released(self, name: str) -> datetime.datetime | None:
        found, origin = self.image[name], self.origin(name)
        file = found if isinstance(found, Package) else found.archive
        links = self.files.page(origin, name) if origin else ()
        return next((index_files.upload_time(it) for it in links if file and it.filename == file.path), None)

    def newer(self, name: str, *, dated: bool = True) -> dict[Version, list[Link]]:
        """The files of each later final release, oldest first. `dated` applies `exclude-newer`."""
        if not (origin := self.origin(name)):
            return {}
        present = Version(Version(self.image[name].version).public)
        releases: dict[Version, list[Link]] = {}
        for link in (self.files.links if dated else self.files.page)(origin, name):
            version = index_files.version_of(link.filename)
            if version and version > present and not version.is_prerelease and not link.yanked:
                releases.setdefault(version, []).append(link)
        return {it: releases[it] for it in sorted(releases) if Version(it.public) > present}

    def usable(self, version: Version, links: list[Link]) -> Link | None:
        """The file of a release that this image could install."""
        return index_files.best_file(filter(self._suits_python, links), str(version), self.files.ranks)

    def _suits_python(self, link: Link) -> bool:
        with contextlib.suppress(InvalidSpecifier):
            return self.python in SpecifierSet(link.requires_python)
        return True

    def bounds(self, name: str, ignoring: str = "") -> dict[str, SpecifierSet]:
        """What the definition and each other package ask of a package."""
        asked = {"definition": users_bounds(self.definition, name, self.files.cpu)}
        for other, found in self.image.items() if name not in self._overridden else ():
            if name in found.requires and other != ignoring:
                asked[other] = self._asked_of(name, requires_dist(found, self.downloader))
        return asked

    def allowed(self, name: str, versions: Iterable[Version], ignoring: str = "") -> list[Version]:
        bounds = self.bounds(name, ignoring).values()
        return [it for it in versions if all(bound.contains(it, prereleases=True) for bound in bounds)]

    @functools.cached_property
    def _overridden(self) -> set[str]:
        return set(map(requirement_name, self.definition.override_dependencies))

    def _asked_of(self, name: str, texts: Iterable[str]) -> SpecifierSet:
        """A lock does not say which extras are in use, so theirs count only where nothing else asks."""
        named = [it for it in _parsed(texts) if canonicalize_name(it.name) == name]
        applying = list(filter(self._applies, named)) or [it for it in named if "extra" in str(it.marker)][:1]
        return SpecifierSet(",".join(str(it.specifier) for it in applying))

    def _applies(self, requirement: Requirement) -> bool:
        markers = marker_environment(self.files.cpu, self.python)
        return not requirement.marker or requirement.marker.evaluate(markers)

    def of(self, name: str, version: Version, links: list[Link]) -> list[Hold]:
        """Why the image cannot have that release. Its own file is read only if nothing else explains it."""
        holds = []
        for other, bound in self.bounds(name).items():
            if not bound.contains(version, prereleases=True):
                who = f"{other} {self.image[other].version}" if other in self.image else "the definition"
                holds.append(Hold(other, f"{who} requires {name}{bound}"))
        if not index_files.uploaded_before(links, self.definition.exclude_newer):
            holds.append(Hold("exclude-newer", f"{version} is later than `exclude-newer`"))
        if not any(map(self._suits_python, links)):
            return [*holds, Hold("python", f"{version} requires Python {links[0].requires_python}")]
        if not (link := self.usable(version, links)):
            system = f"{self.files.cpu}, Python {self.python} and Debian {self.definition.debian}"
            return [*holds, Hold("platforms", f"{version} has no file for {system}")]
        torch = self.image.get("torch")
        if torch and (needed := other_torch(name, str(version), torch.version)):
            holds.append(
                Hold("torch", f"{version} is built for torch{needed}, and the stack has {torch.version}")
            )
        if not holds:
            # An explanation is never worth a failure.
            with contextlib.suppress(EnvkitError):
                holds += self._own_needs(name, version, link)
        return sorted(holds, key=lambda hold: hold.by not in ("definition", "torch"))

    def _own_needs(self, name: str, version: Version, link: Link) -> Iterator[Hold]:
        file, toolkit = self.files.lock_file(self.origin(name), link), cuda.toolkit_of(name, str(version))
        wheel = as_package(name, str(version), file) if file.filename.endswith(".whl") else None
        built_for = wheel_cuda(wheel, self.downloader) if wheel and name == "torch" else None
        if toolkit and toolkit > Version(str(self.definition.cuda)):
            built_for = str(toolkit)
        if built_for not in (None, self.definition.cuda):
            yield Hold(
                "cuda", f"{version} is for CUDA {built_for}" if built_for else f"{version} has no CUDA"
            )
            return
        if wheel:
            texts = requires_dist(wheel, self.downloader)
        else:
            facts = sources.source_facts(name, self.downloader.fetch(file), file.sha256, "", self.downloader)
            texts = list(facts.requires_dist or ())
        for requirement in filter(self._applies, _parsed(texts)):
            other, bound = canonicalize_name(requirement.name), requirement.specifier
            found: Package | Source | None = None if other in self._overridden else self.image.get(other)
            if not found or bound.contains(found.version, prereleases=True):
                continue
            origin, needs = self.origin(other), f"{version} requires {other}{bound}"
            links = self.files.page(origin, other) if origin else ()
            offered = list(
                bound.filter({it for link in links if (it := index_files.version_of(link.filename))})
            )
            if origin and not offered:
                yield Hold(other, f"{needs}, which its index lacks")
            # torch is tied to the stack's CUDA. Any other package moves along if it may.
            elif other == "torch" or not self.allowed(other, offered, ignoring=name):
                yield Hold(other, f"{needs}, and the stack has {found.version}")


def _parsed(texts: Iterable[str]) -> Iterator[Requirement]:
    """Old releases have requirements that uv repairs, and `packaging` refuses."""
    for text in texts:
        with contextlib.suppress(InvalidRequirement):
            yield Requirement(text)
