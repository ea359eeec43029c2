"""The table of export formats."""

import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from envkit.export.devcontainer import write_devcontainer
from envkit.export.installable import write_pylock, write_requirements
from envkit.export.kernel import write_kernel
from envkit.export.module import write_module
from envkit.export.request import Export
from envkit.export.sbom import write_sbom
from envkit.export.wheel_folder import write_wheels
from envkit.images.interface import AnyImage
from envkit.support.errors import InputError
from envkit.support.files import read_text

_WRITTEN_HERE = re.compile(r'Written by `envkit export|"envkit[":-]')


class ExportFormat(NamedTuple):
    write: Callable[[Export], list[Path]]
    """Returns the files written, the main one first."""
    filename: str = ""
    """The usual name, used when `out` is a folder. Empty for a format that is a folder itself."""
    fixed_ending: bool = False
    """Whether tools find the file by its name. An `out` with another ending then means a folder."""


FORMATS = {
    "pylock": ExportFormat(write_pylock, "pylock.toml"),
    "requirements": ExportFormat(write_requirements, "requirements.txt"),
    "cyclonedx": ExportFormat(write_sbom, "bom.cdx.json"),
    "wheels": ExportFormat(write_wheels),
    "module": ExportFormat(write_module),
    "kernel": ExportFormat(write_kernel, "kernel.json", fixed_ending=True),
    "devcontainer": ExportFormat(write_devcontainer, "devcontainer.json", fixed_ending=True),
}


def export(image: AnyImage, format: str, out: Path, *, variants: bool = False) -> list[Path]:
    with image.cache.in_use(), image.cache.scratch("export") as scratch:
        job = _checked(format.lower(), Export(image, image.builder(), out, scratch, variants))
        return FORMATS[format.lower()].write(job)


def _checked(name: str, job: Export) -> Export:
    """Refuses wrong options, and settles the path to write."""
    if name not in FORMATS:
        raise InputError(f"Unknown format '{name}'.", remedy=f"Use one of {', '.join(FORMATS)}.")
    form, out = FORMATS[name], job.out
    if job.variants and name != "wheels":
        raise InputError("--variants goes only with --format wheels.", remedy="Leave it out.")
    if _means_folder(out, name):
        if out.exists() and not out.is_dir():
            raise InputError(f"{out} is a file.", remedy="Give --out a folder.")
        out = out / form.filename
        if out.is_file() and not _WRITTEN_HERE.search(read_text(out, 1 << 28)):
            raise InputError(
                f"Will not replace {out}: envkit did not write it.",
                remedy="Move it, or choose another --out.",
            )
    if out.resolve() == job.image.reference.resolve():
        raise InputError(f"{out} is the stack's own lock or image.", remedy="Choose another --out.")
    return replace(job, out=out)


def _means_folder(out: Path, name: str) -> bool:
    form = FORMATS[name]
    if form.fixed_ending and out.suffix != Path(form.filename).suffix:
        return True
    return out.is_dir() or not form.filename or (name == "pylock" and not out.suffix)
