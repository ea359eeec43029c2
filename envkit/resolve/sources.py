"""Locks a package that is built from source: a git commit, a URL, a folder or an index's archive."""

import json
import logging
import re
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from packaging.version import InvalidVersion, Version

from envkit.in_image.common import git
from envkit.in_image.root.archives import ArchiveError, unpack_source
from envkit.model import definition
from envkit.model.lock import File, Git, Source
from envkit.model.recipe import Recipe, fill
from envkit.resolve.build_survey import Survey, survey
from envkit.resolve.source_metadata import Facts, read_facts
from envkit.store import kinds
from envkit.store.downloads import Downloader
from envkit.support import process
from envkit.support.errors import FetchError, InputError
from envkit.support.files import holds_json, sha256_json
from envkit.support.wording import some

log = logging.getLogger(__name__)

_FACTS_VERSION = 3
_SURVEY_VERSION = 2


def lock_git(
    name: str,
    spec: definition.Source,
    recipe: Recipe,
    old: Source | None,
    downloader: Downloader,
    pinned: str,
    commit: str | None = None,
) -> Source:
    """`pinned` is the version that the definition asks for, and `commit` one that another tool has locked."""
    described = bool(recipe.metadata.version or pinned) and _states_the_rest(recipe)
    pin = pin_git(spec, old.git if old else None, downloader, unread=described, commit=commit)
    facts = Facts(None, None, [], "none")
    if not described:
        facts = _cached_facts(
            name,
            lambda: downloader.checkout(pin.url, pin.commit, pin.tag) / "source.tar",
            pin.commit,
            spec.subdirectory,
            downloader,
        )
    tagged = re.search(r"\d+(\.\w+)*$", pin.tag)
    return describe(
        name,
        facts,
        recipe,
        pinned or (tagged[0] if tagged else f"0+g{pin.commit[:7]}"),
        git=pin,
        subdirectory=spec.subdirectory,
    )


def _states_the_rest(recipe: Recipe) -> bool:
    """Whether the recipe has all that locking would read from the source, but for its version."""
    return None not in (recipe.metadata.requires_dist, recipe.metadata.build_requires, recipe.build.toolchain)


def survey_source(source: Source, recipe: Recipe, downloader: Downloader) -> Survey | None:
    """None for a repository that the recipe describes, since locking must not need to reach that."""
    if source.git and _states_the_rest(recipe):
        return None
    defines = recipe.build.cmake_defines()
    origin = source.archive.sha256 if source.archive else source.git and source.git.commit
    found = _read_once(
        source.name,
        lambda: downloader.source_archive(source),
        ["survey", _SURVEY_VERSION, origin, source.subdirectory, defines],
        lambda folder: asdict(survey(folder, source.subdirectory, defines)),
        downloader,
    )
    return Survey(**found)


def pin_git(
    spec: definition.Origin,
    old: Git | None,
    downloader: Downloader,
    unread: bool = False,
    commit: str | None = None,
) -> Git:
    """Keeps the old commit while the URL and the revision stay. `unread` says that locking needs no file."""
    assert spec.git
    requested = (
        spec.rev
        or (spec.tag and f"refs/tags/{spec.tag}")
        or (spec.branch and f"refs/heads/{spec.branch}")
        or "HEAD"
    )
    if old and (old.url, old.requested) == (spec.git, requested):
        return old
    if commit:
        return _pin_commit(spec.git, commit, downloader).model_copy(update={"requested": requested})
    if unread and re.fullmatch(r"[0-9a-f]{40}", requested):
        # The commit verifies the content when it is built, so the repository need not be reachable now.
        return Git(url=spec.git, commit=requested, requested=requested)
    return _pin_commit(spec.git, requested, downloader)


def _pin_commit(url: str, requested: str, downloader: Downloader) -> Git:
    downloader.cache.require_network(f"Finding the commit of {url}")
    folder, mirrors = downloader.cache.folder(kinds.GIT), downloader.addresses.mirrors
    try:
        listing = git.git(folder, url, mirrors, "ls-remote", url, capture=process.capture_detached)
    except git.GitError as error:
        raise FetchError(
            f"Cannot reach {url}:\n{error}", remedy="Check the URL, or name a mirror in envkit's config."
        ) from None
    # An annotated tag is listed twice. The second line, ending in ^{}, has its commit.
    refs = {ref.removesuffix("^{}"): commit for commit, ref in map(str.split, listing.splitlines())}
    spellings = (requested, f"refs/tags/{requested}", f"refs/heads/{requested}")
    commit = next((refs[ref] for ref in spellings if ref in refs), requested.lower())
    if not re.fullmatch(r"[0-9a-f]{7,40}", commit):
        raise InputError(
            f"{url} has no revision '{requested}'.", remedy="Give a tag, a branch or a commit that it has."
        )
    tags = [ref for ref, target in refs.items() if ref.startswith("refs/tags/") and target.startswith(commit)]
    tag = max(tags, key=lambda ref: (ref in spellings, ref), default="").removeprefix("refs/tags/")
    commits = json.loads((downloader.checkout(url, commit, tag) / "commits").read_bytes())
    return Git(
        url=url,
        commit=commits.pop(""),
        tag=tag,
        requested=requested,
        submodules=dict(sorted(commits.items())),
    )


def lock_archive(
    name: str, file: File, subdirectory: str, recipe: Recipe, downloader: Downloader, pinned: str
) -> Source:
    facts = _cached_facts(name, lambda: downloader.fetch(file), file.sha256, subdirectory, downloader)
    if file.origin not in ("url", "local"):
        # An index's archive has the version in its name, whatever a recipe says of other releases.
        recipe = recipe.model_copy(
            update={"metadata": recipe.metadata.model_copy(update={"version": pinned})}
        )
    return describe(name, facts, recipe, pinned or "0", archive=file, subdirectory=subdirectory)


def source_facts(name: str, archive: Path, identity: str, subdirectory: str, downloader: Downloader) -> Facts:
    return _cached_facts(name, lambda: archive, identity, subdirectory, downloader)


def _cached_facts(
    name: str, fetch: Callable[[], Path], identity: str, subdirectory: str, downloader: Downloader
) -> Facts:
    key = [_FACTS_VERSION, identity, subdirectory]
    return Facts(**_read_once(name, fetch, key, lambda it: asdict(read_facts(it, subdirectory)), downloader))


def _read_once(
    name: str, fetch: Callable[[], Path], key: object, read: Callable[[Path], object], downloader: Downloader
) -> Any:
    """What `read` finds in the unpacked source, as JSON."""

    def make(staged: Path) -> None:
        archive = fetch()
        with downloader.cache.scratch("metadata") as scratch:
            try:
                unpack_source(archive, scratch / "source")
                staged.write_text(json.dumps(read(scratch / "source")))
            except (
                ArchiveError,
                EOFError,
                InputError,
                ValueError,
                tarfile.TarError,
                zipfile.BadZipFile,
                zlib.error,
            ) as error:
                reason = str(error).replace(f"{scratch}/source/", "")
                raise InputError(f"The source of {name} cannot be read: {reason}.") from None

    return json.loads(downloader.cache.entry(kinds.METADATA, sha256_json(key), make, holds_json).read_bytes())


def describe(name: str, facts: Facts, recipe: Recipe, fallback_version: str, **origin: object) -> Source:
    declared = recipe.metadata
    requires = facts.requires_dist if declared.requires_dist is None else declared.requires_dist
    if requires is None:
        log.warning(
            "%s computes its requirements in setup.py, which locking does not run. Add them to "
            "`dependencies`, or to `[metadata] requires-dist` in its recipe. The build names any that lack.",
            name,
        )
    elif facts.partial and declared.requires_dist is None:
        log.warning(
            "%s changes its requirements in setup.py, which locking does not run. Only %s were read. Add the "
            "others to `dependencies`, or state all in `[metadata] requires-dist` in its recipe.",
            name,
            some(list(requires), 5) or "none",
        )
    try:
        version = str(Version(declared.version or str(facts.version or fallback_version)))
    except InvalidVersion as error:
        raise InputError(f"{name}: {error}.", remedy="Give `[metadata] version` in its recipe.") from None
    fields: Mapping[str, object] = {
        "name": name,
        "version": version,
        "platforms": (),
        "toolchain": recipe.build.toolchain or facts.toolchain,
        "requires_dist": [fill(text, {"version": version}) for text in requires or ()],
        "build_requires": facts.build_requires
        if declared.build_requires is None
        else declared.build_requires,
    }
    return Source.model_validate({**fields, **origin})
