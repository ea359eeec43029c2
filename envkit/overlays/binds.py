"""Laying files over a read-only image with binds, which every runner and cluster runtime has.

Each file appears where an installation would have put it, so the image needs no hook for this.
"""

import functools
import logging
import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from envkit.container.folders import NamesIn, listing
from envkit.container.options import RunOptions
from envkit.sandbox.runner import Bind
from envkit.sandbox.skeleton import resolve

if TYPE_CHECKING:
    from envkit.store.overlays import Overlay

log = logging.getLogger(__name__)


def with_overlays(options: RunOptions, overlays: Sequence["Overlay"], image: Path) -> RunOptions:
    """`image` is a root folder, a SIF or a squashfs. The user's own binds and variables still win."""
    if not overlays:
        return options
    with listing(image) as names_in:
        binds = [bind for overlay in overlays for bind in _binds(overlay, "", functools.cache(names_in))]
    env = {name: value for overlay in overlays for name, value in overlay.env.items()}
    return replace(options, binds=(*binds, *options.binds), env={**env, **options.env}, with_packages=())


def _binds(overlay: "Overlay", folder: str, names_in: NamesIn) -> Iterator[Bind]:
    """A folder that the image lacks is one bind. One that it has, such as `nvidia`, is merged."""
    for name in sorted(os.listdir(f"{overlay.root}{folder}")):
        inside = f"{folder}/{name}"
        host = overlay.root / resolve(overlay.root, inside).relative_to("/")
        if not host.exists():
            continue
        if name not in (names_in(folder) or ()):
            yield Bind(host, inside)
        elif names_in(inside) is not None and host.is_dir() and host == overlay.root / inside[1:]:
            yield from _binds(overlay, inside, names_in)
        elif overlay.replaces and host.is_file():
            yield Bind(host, inside)
        elif not name.startswith("__init__."):  # Packages that share a folder each bring one.
            log.warning("--with: the image has its own %s, which stays.", inside)
