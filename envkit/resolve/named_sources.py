"""The definition's `sources` for one CPU. Each is fetched only once something is known to need it."""

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from packaging.utils import canonicalize_name

from envkit.formats.wheel import wheel_metadata
from envkit.model.definition import Definition
from envkit.model.fields import requirement_name
from envkit.model.lock import File, Package, Source
from envkit.model.variants import split_label
from envkit.resolve import sources
from envkit.resolve.declared import requires_dist
from envkit.resolve.file_choice import FileChoice, as_package, exact_pins
from envkit.resolve.kept_pins import KeptPins, Resolved
from envkit.resolve.recipes import Recipes
from envkit.resolve.uv import Pin, Request, Uv
from envkit.store.downloads import Downloader
from envkit.store.foreign_paths import require_within_reach
from envkit.support.errors import FetchError, InputError


class NamedSources:
    """Until a source is loaded, uv sees an empty wheel in its place, which satisfies every requirement."""

    def __init__(
        self,
        definition: Definition,
        uv: Uv,
        files: FileChoice,
        recipes: Recipes,
        downloader: Downloader,
        kept: KeptPins,
    ) -> None:
        self._definition, self._uv, self._files, self._recipes = definition, uv, files, recipes
        self._downloader, self._kept = downloader, kept
        self._specs = definition.sources_for(files.cpu)
        self.pending = set(self._specs)
        self.locked: dict[str, Package | Source] = {}
        """The loaded ones that come from no index."""
        self._unopened: set[str] = set()
        """The held packages whose extras uv has not been told."""
        for name in self.pending:
            self.offer_stand_in(name, "0", [])
        for project in kept.start.projects:
            self.take(project)

    def offer_stand_in(self, name: str, version: str, requires: Sequence[str]) -> None:
        self._uv.offer(name, [self._uv.stand_in(name, version, requires)])

    @contextlib.contextmanager
    def holding(self, held: Resolved) -> Iterator[None]:
        """For the block, these are the only versions. All that they need is there, so none is read."""
        pending = self.pending & held.keys()
        self.pending -= pending
        self.locked |= held
        self._unopened = set(held)
        for name, found in held.items():
            self._uv.forget(name)
            self.offer_stand_in(name, found.version, [])
        yield
        self._unopened = set()
        self.pending |= pending
        for name, found in held.items():
            del self.locked[name]
            self._uv.forget(name)
            if isinstance(found, Source):
                self.take(found)
            elif name in pending:
                self.offer_stand_in(name, "0", [])

    def open_extras(self, pins: Iterable[Pin]) -> bool:
        """States the extras of the held packages of which one is wanted. False if there are none."""
        wanted = [pin for pin in pins if pin.unknown_extras and pin.name in self._unopened]
        for pin in wanted:
            self._unopened.remove(pin.name)
            declared = requires_dist(self.locked[pin.name], self._downloader)
            optional = [text for text in declared if "extra" in text.partition(";")[2]]
            self.offer_stand_in(pin.name, pin.version, optional)
        return bool(wanted)

    def accepting_pending(self, request: Request) -> Request:
        """The request, with the versions that anything asks of a pending source taken out."""

        def loaded(texts: Iterable[str]) -> list[str]:
            return [text for text in texts if requirement_name(text) not in self.pending]

        overrides = [*loaded(request.overrides), *sorted(self.pending)]
        return replace(request, constraints=loaded(request.constraints), overrides=overrides)

    def load(self, names: Iterable[str]) -> bool:
        """False if none of the names was pending. All sources that are out of reach are named at once."""
        wanted, unreachable = sorted(self.pending.intersection(names)), []
        for name in wanted:
            try:
                self._load(name)
            except FetchError as error:
                unreachable.append(error)
            self.pending.discard(name)
        if unreachable:
            raise FetchError("\n".join(error.message for error in unreachable), remedy=unreachable[0].remedy)
        return bool(wanted)

    def take(self, source: Source) -> None:
        """Uses a source that is locked already."""
        self.pending.discard(source.name)
        self.locked[source.name] = source
        self.offer_stand_in(source.name, source.version, source.requires_dist)

    def offer_index(self, name: str, origin: str) -> None:
        if self._downloader.cache.offline and self.offer_kept(name):
            return
        authorise = self._downloader.addresses.with_credentials
        links = self._files.links(origin, name)
        self._uv.offer(name, [link._replace(url=authorise(link.url, origin)) for link in links])

    def offer_kept(self, name: str) -> bool:
        """With no network, the old lock's files are all that there is. False if the cache has none."""
        links = []
        for found in self._files.kept_files(name):
            with contextlib.suppress(FetchError):
                links.append(self._uv.stand_in(name, found.version, requires_dist(found, self._downloader)))
        if links:
            self._uv.offer(name, links)
        return bool(links)

    def _load(self, name: str) -> None:
        spec = self._specs[name]
        if spec.index:
            self.offer_index(name, f"index:{spec.index}")
            return
        pinned = next(iter(exact_pins(self._definition, name, self._files.cpu)), "")
        found = self._files.once.get((name, spec, pinned), lambda: self._fetch(name, pinned))
        if isinstance(found, Source):
            self.take(found)
        else:
            self._load_wheel(name, found)

    def _fetch(self, name: str, pinned: str) -> File | Source:
        """A wheel's file, or a source. `pinned` is the version that the definition asks for, if any."""
        spec, recipe, downloader = self._specs[name], self._recipes.get(name), self._downloader
        if downloader.foreign and name not in self._kept.users_own:
            origin, path = "local" if spec.path else "url", spec.path or spec.url or spec.git or ""
            require_within_reach(
                File(origin=origin, path=path, size=0, sha256="0" * 64), downloader.lock_path
            )
        if spec.git:
            olds = [
                old for old in self._kept.sources if old.name == name and old.git and old.git.url == spec.git
            ]
            old = max(olds, key=lambda old: self._files.cpu in old.platforms, default=None)
            commit = None if old else self._kept.start.commits.get(name)
            return sources.lock_git(name, spec, recipe, old, downloader, pinned, commit)
        file = self._kept_url(name, spec.url) if spec.url else None
        file = file or downloader.measure("url" if spec.url else "local", spec.url or spec.path or "")
        if file.filename.endswith(".whl"):
            return file
        return sources.lock_archive(name, file, spec.subdirectory, recipe, downloader, pinned)

    def _kept_url(self, name: str, url: str) -> File | None:
        olds: list[File | None] = [wheel for wheel in self._kept.wheels if wheel.name == name]
        olds += [source.archive for source in self._kept.sources if source.name == name]
        return next((file for file in olds if file and (file.origin, file.path) == ("url", url)), None)

    def _load_wheel(self, name: str, file: File) -> None:
        metadata = wheel_metadata(self._downloader.fetch(file), file.filename)
        if canonicalize_name(metadata["Name"]) != name:
            raise InputError(
                f"sources.{name}: {file.filename} is a wheel of {metadata['Name']}.",
                remedy="Correct the name or the address.",
            )
        fields = split_label(file.filename)[0].removesuffix(".whl").split("-")
        if len(fields) < 5:
            raise InputError(
                f"sources.{name}: {file.filename} does not say which Python and CPU it is for.",
                remedy="Give the wheel the file name that it was built with.",
            )
        requires = metadata.get_all("Requires-Dist", [])
        self.locked[name] = as_package(name, metadata["Version"], file)
        self._uv.offer(name, [self._uv.stand_in(name, metadata["Version"], requires, "-".join(fields[-3:]))])
