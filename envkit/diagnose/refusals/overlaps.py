"""Decides whose copy an image gets when two wheels install the same file with different content."""

import functools
import re
import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from envkit.diagnose.audit import ownership
from envkit.diagnose.audit.policy import policy
from envkit.diagnose.refusals.real_code import code_digest
from envkit.diagnose.refusals.wheel_code import imports_module
from envkit.diagnose.refusals.wheel_contents import Contents
from envkit.model.base import Model
from envkit.model.lock import Package
from envkit.store.downloads import Downloader
from envkit.support.wording import some

_STRAY_SHARE = 0.1
"""A top-level name with more of a wheel's files than this is taken to be what the wheel is for."""


class _Knowledge(Model):
    build_files: re.Pattern[str]
    alternatives: tuple[tuple[str, ...], ...]


@functools.cache
def _knowledge() -> _Knowledge:
    return _Knowledge.model_validate(tomllib.loads(Path(__file__).with_suffix(".toml").read_text()))


class Overlap(NamedTuple):
    kept: Package
    dropped: Package
    paths: list[str]
    reason: str
    """Why the choice breaks nothing. Empty if it may."""

    @property
    def message(self) -> str:
        first, second = sorted((self.kept.name, self.dropped.name))
        return f"{first} and {second} both install {some(self.paths)}, with different content."


def overlaps(wheels: Mapping[Package, Contents], downloader: Downloader) -> Iterator[Overlap]:
    """Where nothing else decides, the name that sorts last keeps its copy."""
    by_name = {wheel.name: wheel for wheel in wheels}
    for clash in ownership.clashes({wheel.name: contents.files for wheel, contents in wheels.items()}):
        first, second = by_name[clash.first], by_name[clash.second]
        ours, theirs = wheels[first].files, wheels[second].files
        differing = sorted(path for path in ours.keys() & theirs.keys() if ours[path] != theirs[path])
        harmful = clash.paths if clash.harmful else []
        # The audit judges by names alone. Of the files that it lets pass, each package may need its own.
        needing = {
            path: [first, second]
            if path in harmful
            else _needing_own(path, (first, second), wheels, downloader)
            for path in differing
            if not _knowledge().build_files.fullmatch(path)
        }
        if not (loadable := [path for path, owners in needing.items() if len(owners) > 1]):
            firsts = [path for path in differing if needing.get(path) == [first]]
            if firsts:
                yield Overlap(first, second, firsts, f"{second.name} does not need its own")
            if rest := [path for path in differing if path not in firsts]:
                yield Overlap(second, first, rest, f"{first.name} does not need its own")
            continue
        for kept, dropped in ((second, first), (first, second)):
            if reason := _reason_to_keep(kept, dropped, loadable, wheels[dropped], downloader):
                yield Overlap(kept, dropped, differing, reason)
                break
        else:
            yield Overlap(second, first, loadable, "")


def _needing_own(
    path: str, pair: tuple[Package, Package], wheels: Mapping[Package, Contents], downloader: Downloader
) -> list[Package]:
    """Those of two wheels whose copy has code that the other's lacks, and that may be run."""
    if not path.endswith(".py") or path.startswith("../"):
        return []
    # An empty file's CRC is 0.
    digests = [code_digest(downloader, it, path) if wheels[it].files[path] else "" for it in pair]
    owners = [it for it, digest in zip(pair, digests, strict=True) if digest and digests[0] != digests[1]]
    top, _, below = path.partition("/")
    if len(owners) > 1 and below and policy().incidental.fullmatch(f"{top}/"):
        return [it for it in owners if imports_module(downloader, it, top, strings=False)]
    return owners


def _reason_to_keep(
    kept: Package, dropped: Package, paths: list[str], contents: Contents, downloader: Downloader
) -> str:
    for names in _knowledge().alternatives:
        if kept.name in names and dropped.name in names[names.index(kept.name) :]:
            return f"it can stand in for {dropped.name}"
    if dropped.name in kept.requires and kept.version == dropped.version:
        return f"it is made to go over {dropped.name}, which it requires"
    top_names = {path.partition("/")[0] for path in paths}
    if all(_is_stray(name, dropped, contents) for name in top_names):
        modules = sorted(name.partition(".")[0] for name in top_names)
        if not any(imports_module(downloader, dropped, module) for module in modules):
            return f"{dropped.name} never imports its own"
    return ""


def _is_stray(top_name: str, wheel: Package, contents: Contents) -> bool:
    """Whether a top-level file or folder is a small extra, and not what users install the wheel for."""
    module = top_name.partition(".")[0]
    is_named_after_wheel = module.lower().strip("_").replace("_", "-") in wheel.name
    count = sum(path.partition("/")[0] == top_name for path in contents.files)
    return module.isidentifier() and not is_named_after_wheel and count <= _STRAY_SHARE * len(contents.files)
