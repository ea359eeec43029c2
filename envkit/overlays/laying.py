"""Does the work of `--with` and `--editable`, and turns it into binds and variables."""

import logging
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote, urlsplit

from envkit.container.options import RunOptions, editable_variable, parse_editable
from envkit.images.interface import AnyImage
from envkit.overlays.binds import with_overlays
from envkit.store.overlays import Overlay, overlay_entry
from envkit.support.files import sha256_file
from envkit.support.source_folders import folder_digest

log = logging.getLogger(__name__)

CHOSEN = "ENVKIT_WITH"
"""The variable with the versions that `--with` chose. It records them in a job script too."""
_FILE_URL = re.compile(r"@ (file:\S+)")


def lay_over(image: AnyImage, options: RunOptions) -> tuple[AnyImage, RunOptions]:
    """The image to start, and the options with which a command sees the added and edited files."""
    overlays: list[Overlay] = []
    with image.cache.in_use():
        if options.editable and image.info.compiled:
            from envkit.overlays.editable import buildable, recompiled

            image = image.built_from(lambda builder: buildable(builder, options.editable))
            overlays += recompiled(image.builder(), options.editable)
        if image.checkouts:
            from envkit.overlays.projects import editable_projects

            overlays += editable_projects(image.builder())
            options = _with_checkouts(options, image.checkouts)
        if options.with_packages:
            overlays.append(_additions(image, options.with_packages))
        if not overlays:
            return image, options
        if file := image.start_file():
            return image, with_overlays(options, overlays, file)
        with image.opened() as root:
            return image, with_overlays(options, overlays, root)


def _with_checkouts(options: RunOptions, checkouts: Sequence[Path]) -> RunOptions:
    """They are bound as `--editable` folders are. Their overlays say where Python imports from."""
    env = {"ENVKIT_EDITABLE": "", **editable_variable(options.editable), **options.env}
    folders = dict.fromkeys([*options.editable, *map(parse_editable, checkouts)])
    return replace(options, editable=tuple(folders), env=env)


def _additions(image: AnyImage, requirements: Sequence[str]) -> Overlay:
    def fill(root: Path) -> Mapping[str, str]:
        from envkit.overlays.additions import install_additions

        versions, env = install_additions(image.builder(), requirements, root)
        return env | {CHOSEN: " ".join(f"{name}=={version}" for name, version in versions.items())}

    files = [Path(unquote(urlsplit(url).path)) for text in requirements for url in _FILE_URL.findall(text)]
    content = [folder_digest(path) if path.is_dir() else sha256_file(path) for path in files if path.exists()]
    overlay = overlay_entry([CHOSEN, image.info.id, requirements, content], fill, image.cache, replaces=False)
    chosen = ", ".join(pin.replace("==", " ") for pin in overlay.env[CHOSEN].split())
    log.info("%s", f"Added {chosen}" if chosen else f"The image already has {', '.join(requirements)}")
    return overlay
