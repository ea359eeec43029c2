"""Locks variant wheels by the stack's CUDA and GPUs. Experimental, like their standard.

uv passes over every variant wheel. So for a package that has some, it is offered a plain stand-in for the
variant that fits in each release, and a stand-in gets its wheel's requirements once uv picks it.
"""

import logging
import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from packaging.version import Version

from envkit.formats.wheel import wheel_metadata
from envkit.in_image.common.index_pages import Link
from envkit.model import variants
from envkit.model.definition import Definition
from envkit.model.lock import File, Package
from envkit.model.platforms import Cpu
from envkit.resolve import index_files
from envkit.resolve.file_choice import FileChoice
from envkit.resolve.uv import NeedsMetadata, Pin, Request, Uv
from envkit.resolve.uv_failures import Unresolvable
from envkit.store.downloads import CONNECTIONS, Downloader
from envkit.support import parallel
from envkit.support.errors import InputError
from envkit.support.files import read_text

log = logging.getLogger(__name__)

_ONLY_VARIANTS = re.compile(r"(?<!\S)([\w.-]+)\S* (?:has|have) only unsupported wheel variants")


class _Choice(NamedTuple):
    origin: str
    link: Link
    properties: variants.Properties


@dataclass
class VariantWheels:
    definition: Definition
    python: str
    glibc: str
    uv: Uv
    downloader: Downloader
    origin_of: Callable[[str, str], str]
    """A package's index, given uv's answer if there is one. Nothing if its wheel comes from no index."""
    files: FileChoice
    _pages: dict[str, tuple[str, list[Link]]] = field(default_factory=dict)
    """Of the packages that have variant wheels."""
    _seen: set[str] = field(default_factory=set)
    _lists: dict[str, variants.Variants] = field(default_factory=dict)
    _choices: dict[tuple[str, Version, Cpu], _Choice] = field(default_factory=dict)
    _read: dict[str, tuple[File, list[str]]] = field(default_factory=dict)
    is_pending: Callable[[str], bool] = lambda _name: False
    """Whether it is too early to look at a package, because its source has not been loaded."""

    def resolve(self, request: Request) -> list[Pin]:
        """Like `Uv.resolve`. It resolves again whenever it has learnt of more variants."""
        while True:
            for name in self._pages:
                self._offer(name, request.cpu)
            try:
                pins = self.uv.resolve(request)
            except NeedsMetadata as need:
                if not self._discover(need.name):
                    raise
            except Unresolvable as error:
                names = sorted(set(_ONLY_VARIANTS.findall(error.output)))
                if not sum(map(self._discover, names)):
                    raise self._explained(error, names, request.cpu) from None
            else:
                found = parallel.each(lambda pin: self._discover(pin.name, pin.origin), pins, CONNECTIONS)
                if not any(found) and not sum(self._learn(pin, request.cpu) for pin in pins):
                    return pins

    def package(self, name: str, version: str, cpu: Cpu) -> Package | None:
        """The variant wheel of a pin that `resolve` returned, if one fits."""
        choice = self._choices.get((name, Version(version), cpu))
        if not choice or choice.link.filename not in self._read:
            return None
        file, label = self._read[choice.link.filename][0], variants.split_label(choice.link.filename)[1]
        return Package(name=name, version=str(Version(version)), variant=label, **file.model_dump())

    def _discover(self, name: str, origin: str = "") -> bool:
        """Whether it is news that the package has variant wheels."""
        if name in self._seen or self.is_pending(name):
            return False
        self._seen.add(name)
        if origin := self.origin_of(name, origin):
            links = self.files.page(origin, name)
            if any(variants.split_label(link.filename)[1] for link in links):
                self._pages[name] = origin, links
        return name in self._pages

    def _listed(self, name: str, wheel: Link) -> variants.Variants:
        """Without a list that can be read, no variant of the release fits, as the standard says."""
        origin, links = self._pages[name]
        filename = variants.variants_filename(wheel.filename)
        if filename not in self._lists:
            try:
                if not (link := next((k for k in links if k.filename.lower() == filename.lower()), None)):
                    raise InputError(f"The index has no {filename}.")
                path = self.downloader.fetch(self.files.lock_file(origin, link))
                self._lists[filename] = variants.parse_variants(read_text(path, variants.MAX_SIZE), filename)
            except InputError as error:
                log.warning("%s The variant wheels of that release are passed over.", error.message)
                self._lists[filename] = variants.Variants(variants={})
        return self._lists[filename]

    def _choose(self, name: str, links: list[Link], cpu: Cpu) -> None:
        ranks = index_files.supported_tags(self.python, cpu, self.glibc)
        releases: dict[Version, dict[str, dict[Link, Link]]] = defaultdict(lambda: defaultdict(dict))
        for link in links:
            plain, label = variants.split_label(link.filename)
            if label and (version := index_files.version_of(plain)):
                releases[version][label][link._replace(filename=plain)] = link
        for version, labelled in releases.items():
            best = {
                label: files[file]
                for label, files in labelled.items()
                if (file := index_files.best_file(files, str(version), ranks))
            }
            if best := {label: link for label, link in best.items() if not link.yanked} or best:
                listed = self._listed(name, next(iter(best.values())))
                if chosen := variants.choose_variant(
                    listed, str(self.definition.cuda), self.definition.gpus, best
                ):
                    self._choices[name, version, cpu] = _Choice(
                        self._pages[name][0], best[chosen], listed.variants[chosen]
                    )

    def _offer(self, name: str, cpu: Cpu) -> None:
        origin, page = self._pages[name]
        links = index_files.uploaded_before(page, self.definition.exclude_newer)
        self._choose(name, links, cpu)
        chosen = {key[1]: choice.link for key, choice in self._choices.items() if key[::2] == (name, cpu)}
        offered = [
            link._replace(url=self.downloader.addresses.with_credentials(link.url, origin))
            for link in links
            if index_files.version_of(variants.split_label(link.filename)[0]) not in (None, *chosen)
        ]
        for version, link in chosen.items():
            tag = variants.split_label(link.filename)[0].removesuffix(".whl").split("-", 2)[2]
            requires = self._read[link.filename][1] if link.filename in self._read else []
            stand_in = self.uv.stand_in(name, str(version), requires, tag)
            offered.append(stand_in._replace(requires_python=link.requires_python, yanked=link.yanked))
        self.uv.offer(name, offered)

    def _learn(self, pin: Pin, cpu: Cpu) -> bool:
        """Reads the requirements of a pin's variant wheel. False if there was nothing to read."""
        choice = self._choices.get((pin.name, Version(pin.version), cpu))
        if not choice or choice.link.filename in self._read:
            return False
        file, label = (
            self.files.lock_file(choice.origin, choice.link),
            variants.split_label(choice.link.filename)[1],
        )
        declared = wheel_metadata(self.downloader.fetch(file), file.filename).get_all("Requires-Dist", [])
        requires = [variants.settle_markers(text, label, choice.properties) for text in declared]
        self._read[choice.link.filename] = file, requires
        return True

    def _explained(self, error: InputError, names: list[str], cpu: Cpu) -> InputError:
        for name in filter(self._pages.__contains__, names):
            labels = sorted({variants.split_label(link.filename)[1] for link in self._pages[name][1]} - {""})
            return InputError(
                f"{error.message}\nNo variant of {name} fits CUDA {self.definition.cuda} and "
                f"{', '.join(self.definition.gpus)} on {cpu}. Its index has: {', '.join(labels)}.",
                remedy=f"Change `cuda` or `gpus` to suit one, or give `sources.{name}` its source.",
                cause="no-wheel-for-platform",
            )
        return error
