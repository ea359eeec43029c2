"""The variables that a command gets. `envkit run` applies this on the host, and a job in the container."""

import contextlib
import os
import zlib
from collections.abc import Mapping

from ..common import compat, layout

LONGEST_TMPDIR = 64
"""A socket's path holds 107 bytes, of which multiprocessing, torch and vLLM take up to 37 under TMPDIR."""


def command_variables(
    inherited: Mapping[str, str], image: Mapping[str, str], chosen: Mapping[str, str]
) -> dict[str, str]:
    """`inherited` has what is not hidden of the host's, and what a site has set. `chosen` wins over all."""
    env = {**image, **inherited}
    if (image_path := image.get("PATH", f"{layout.VENV}/bin")) not in env.get("PATH", ""):
        env["PATH"] = joined(image_path, env.get("PATH", ""))
    if not os.path.isdir(env.get("TMPDIR", "")) and "TMPDIR" not in image:
        env.pop("TMPDIR", None)
    env |= chosen
    # A SIF's own script may have added the libraries before it saw that the user turns them off.
    from_outside = inherited.get("LD_LIBRARY_PATH", "").replace(compat.LIBRARIES, "")
    paths = (chosen.get("LD_LIBRARY_PATH", ""), from_outside, image.get("LD_LIBRARY_PATH", ""))
    env["LD_LIBRARY_PATH"] = compat.search_path(
        joined(*paths, layout.DRIVER_LIBRARIES), env.get(compat.DRIVERS, "")
    )
    if len(os.fsencode(folder := env.get("TMPDIR", ""))) > LONGEST_TMPDIR and os.path.isdir(folder):
        env["TMPDIR"] = _short_name(os.path.abspath(folder))
    return env


def joined(*paths: str) -> str:
    """One search path, with no folder twice and no empty entry, which would mean the working folder."""
    return ":".join(dict.fromkeys(folder for path in paths for folder in path.split(":") if folder))


def _short_name(folder: str) -> str:
    """A link, so that the files still go to the disk that the user chose."""
    link = f"/tmp/envkit-{os.getuid()}-{zlib.crc32(os.fsencode(folder)):08x}"
    with contextlib.suppress(OSError):
        os.symlink(folder, link)
    with contextlib.suppress(OSError):
        if os.lstat(link).st_uid == os.getuid() and os.readlink(link) == folder:
            return link
    return folder
