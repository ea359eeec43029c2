"""Resolves requirements to locked files for one CPU, asking uv again until it knows all that it needs."""

import threading
from collections.abc import Mapping, Sequence

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from envkit.model.definition import Definition
from envkit.model.lock import Package, Source
from envkit.model.platforms import marker_environment
from envkit.resolve.file_choice import FileChoice
from envkit.resolve.kept_pins import KeptPins, Resolved
from envkit.resolve.named_sources import NamedSources
from envkit.resolve.recipes import Recipes
from envkit.resolve.uv import NeedsMetadata, Pin, Request, Uv
from envkit.resolve.uv_failures import Unresolvable
from envkit.resolve.variant_wheels import VariantWheels
from envkit.store.downloads import CONNECTIONS, Downloader
from envkit.support import parallel, progress
from envkit.support.errors import FetchError, InputError


class CpuSolver:
    def __init__(
        self,
        definition: Definition,
        python: str,
        glibc: str,
        uv: Uv,
        files: FileChoice,
        recipes: Recipes,
        downloader: Downloader,
        kept: KeptPins,
    ) -> None:
        self._definition, self._uv, self._files, self._recipes, self._kept = (
            definition,
            uv,
            files,
            recipes,
            kept,
        )
        self._markers = marker_environment(files.cpu, python)
        self.named = NamedSources(definition, uv, files, recipes, downloader, kept)
        self._variants = VariantWheels(
            definition,
            python,
            glibc,
            uv,
            downloader,
            self._variant_index,
            files,
            is_pending=self.named.pending.__contains__,
        )
        self._offline = downloader.cache.offline
        self.provided: Mapping[str, str] = {}
        self.forced: list[str] = []
        """Overrides for the provided packages."""
        self._solving = threading.Lock()
        self._guess_old_sources()

    def _guess_old_sources(self) -> None:
        """Each source whose requirements uv must ask for costs a round, so the old ones are stated first."""
        for source in self._kept.sources:
            is_from_index = source.archive and source.archive.origin not in ("url", "local")
            if (
                is_from_index
                and self._files.cpu in source.platforms
                and source.name not in self.named.pending
            ):
                self._uv.declare(source.name, source.version, source.requires_dist)

    def provide(self, versions: Mapping[str, str]) -> None:
        """These count as installed, with all that they need, and satisfy any requirement."""
        self.provided = versions
        self.forced = [f"{name}=={version}" for name, version in versions.items()]
        self.named.pending.difference_update(versions)
        for name, version in versions.items():
            self.named.offer_stand_in(name, version, [])

    def pins(self, request: Request) -> list[Pin]:
        """One CPU's requests take turns, since each may change what uv is told about a package."""
        with self._solving:
            try:
                return self._pins(request)
            except Unresolvable as error:
                for name in error.missing:
                    self._files.users_indexes.require_same(name, ())
                raise
            except FetchError:
                if not self._offline:
                    raise
            # uv's own cache lacks something. envkit's may have the old lock's files.
            for name in self._kept.names - {*self.named.locked, *self.named.pending, *self.provided}:
                self.named.offer_kept(name)
            return self._pins(request)

    def _pins(self, request: Request) -> list[Pin]:
        self.named.load(
            canonicalize_name(requirement.name)
            for requirement in map(Requirement, request.requirements)
            if not requirement.marker or requirement.marker.evaluate(self._markers)
        )
        while True:
            try:
                found = self._variants.resolve(self.named.accepting_pending(request))
            except NeedsMetadata as need:
                self._declare_source(need)
                continue
            pins = [pin for pin in found if pin.name not in self.provided]
            if not (
                self.named.load(pin.name for pin in pins)
                or self.named.open_extras(pins)
                or self._correct_indexes(pins)
                or self._declare_known(pins)
            ):
                return pins

    def _declare_source(self, need: NeedsMetadata) -> None:
        with progress.step(f"Reading the source of {need.name} {need.version}"):
            found = self._files.choose(Pin(need.name, need.version, ""))
        if not isinstance(found, Source) or not self._uv.declare(
            need.name, need.version, found.requires_dist
        ):
            raise InputError(need.output) from None

    def _correct_indexes(self, pins: Sequence[Pin]) -> bool:
        """True if uv took a pin from another index than before, or a release that is too new.

        uv cannot apply `exclude-newer` to an index that leaves out some dates.
        """
        moved = [pin for pin in pins if self._files.has_left_its_index(pin)]
        for pin in moved:
            self.named.offer_index(pin.name, self._files.origin_of(pin.name))
        dated = [pin for pin in pins if pin.origin and self._definition.exclude_newer and pin not in moved]
        late = [pin for pin in dated if not self._files.has_file(pin)]
        for pin in late:
            self.named.offer_index(pin.name, pin.origin)
        return bool(moved or late)

    def _declare_known(self, pins: Sequence[Pin]) -> bool:
        """States a recipe's requirements for a source, and corrects old ones. True if any changed."""
        changed = False
        for pin in pins:
            is_stated = self._recipes.get(pin.name).metadata.requires_dist is not None
            is_stated = is_stated or self._uv.is_declared(pin.name, pin.version)
            if is_stated and pin.name not in self.named.locked:
                found = self._files.choose(pin)
                if isinstance(found, Source) and self._uv.declare(pin.name, pin.version, found.requires_dist):
                    changed = True
        return changed

    def files(self, pins: Sequence[Pin]) -> Resolved:
        with progress.step(f"Choosing files for {self._files.cpu}", len(pins)) as step:

            def find(pin: Pin) -> Package | Source:
                found = (
                    self.named.locked.get(pin.name)
                    or self._variants.package(pin.name, pin.version, self._files.cpu)
                    or self._files.choose(pin)
                )
                step.done += 1
                return found

            files = parallel.each(find, pins, CONNECTIONS)
        return {pin.name: file for pin, file in zip(pins, files, strict=True)}

    def _variant_index(self, name: str, origin: str) -> str:
        """Where to look for variants. Kept pins from the default index cost no request."""
        if name in self.named.locked or name in self.provided or self._recipes.builds_source(name):
            return ""
        if not origin or self._files.has_left_its_index(Pin(name, "", origin)):
            origin = self._files.origin_of(name)
        is_kept = any(wheel.name == name and not wheel.variant for wheel in self._kept.wheels)
        is_kept = is_kept or any(source.name == name for source in self._kept.sources)
        return "" if is_kept and (origin == "pypi" or self._offline) else origin
