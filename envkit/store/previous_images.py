"""Replacing an image, so that the one before can be had back and a job that has it open keeps its file."""

import logging
import os
import shutil
from pathlib import Path

from envkit.support.files import put_over, replacing

log = logging.getLogger(__name__)

PREVIOUS = ".previous"
"""The folder, beside the images, that holds the last one of each name."""


def replace_image(staged: Path, path: Path) -> None:
    """`staged` is from `staging`. Nothing is copied."""
    if path.exists():
        with replacing(previous := path.parent / PREVIOUS / path.name) as kept:
            try:
                if path.is_dir():
                    shutil.copytree(path, kept, copy_function=os.link)
                else:
                    os.link(path, kept)
            except OSError:
                shutil.rmtree(kept, ignore_errors=True)
                path.rename(kept)
        log.info("The previous image is kept as %s", previous)
    put_over(staged, path)
