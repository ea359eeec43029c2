"""Every kind of entry that envkit keeps: its folder, where that is, and how `cache verify` checks it."""

from enum import Enum, StrEnum
from typing import Literal, NamedTuple

Check = Literal["", "sha256", "json", "checkout", "wheel", "tree", "piece", "layer"]


class Group(StrEnum):
    """What `cache info` lists."""

    DOWNLOADS = "downloads"
    COMPILED = "compiled packages"
    IMAGES = "images"
    KERNELS = "GPU kernels"
    UNPACKED = "unpacked files"
    COMPILER = "compilers' files"
    RECORDS = "indexes and logs"
    LEFTOVERS = "leftovers"


class Place(Enum):
    CACHE = "cache-dir"
    """Every node sees it, and it has room for few files."""
    TMP = "tmp-dir"
    """It may be this node's alone, and may vanish at any time."""


class Kind(NamedTuple):
    folder: str
    place: Place
    group: Group
    check: Check = ""
    one_entry: bool = False
    """Whether the folder has another program's layout, and so is kept or removed as a whole."""
    written_in_place: bool = False
    """Whether others use its files without envkit, so that only their times show the last use."""
    limit: int | None = None
    """`prune` removes the least recently used entries beyond so many bytes."""


_CACHE, _TMP = Place.CACHE, Place.TMP

BLOBS = Kind("blobs", _CACHE, Group.DOWNLOADS, "sha256")
PARTIAL_DOWNLOADS = Kind("downloads", _CACHE, Group.DOWNLOADS)
GIT = Kind("git", _CACHE, Group.DOWNLOADS, "checkout")
WHEELS = Kind("wheels", _CACHE, Group.COMPILED, "wheel")
PIECES = Kind("pieces", _CACHE, Group.IMAGES, "piece")
LAYERS = Kind("layers", _CACHE, Group.IMAGES, "layer")
PULLED_LAYERS = Kind("pulled-layers", _CACHE, Group.IMAGES)
IMAGES = Kind("images", _CACHE, Group.IMAGES, written_in_place=True)
OVERLAYS = Kind("overlays", _CACHE, Group.IMAGES, "tree")
"""They are unpacked, but a job's nodes bind them."""
KERNELS = Kind("kernels", _CACHE, Group.KERNELS, written_in_place=True, limit=5 * 10**9)
"""A folder of archives for each key, which a job's nodes write."""
JOBS = Kind("jobs", _CACHE, Group.RECORDS, written_in_place=True)
"""A folder for each job through which envkit and the nodes pass files."""
JOB_FILES = Kind("job-files", _CACHE, Group.RECORDS)
LOGS = Kind("logs", _CACHE, Group.RECORDS)
ASSEMBLED = Kind("assembled", _CACHE, Group.RECORDS, "json")
AUDITED = Kind("audited", _CACHE, Group.RECORDS)
STAMPS = Kind("stamps", _CACHE, Group.RECORDS)
RESOLUTIONS = Kind("resolutions", _CACHE, Group.RECORDS)
DEBIAN = Kind("debian", _CACHE, Group.RECORDS, "json")
METADATA = Kind("metadata", _CACHE, Group.RECORDS, "json")
FIRST_SEEN = Kind("first-seen", _CACHE, Group.RECORDS, "json")
BUNDLED_LOCKS = Kind("bundled-locks", _CACHE, Group.RECORDS)
SHARED_WHEELS = Kind("shared", _CACHE, Group.RECORDS)

TREES = Kind("trees", _TMP, Group.UNPACKED, "tree")
ROOTS = Kind("roots", _TMP, Group.UNPACKED)
EMULATORS = Kind("emulators", _TMP, Group.UNPACKED)
BUSYBOX = Kind("busybox", _TMP, Group.UNPACKED)
DEPENDENCIES = Kind("dependencies", _TMP, Group.UNPACKED)
"""envkit's own, for a bundle."""
CCACHE = Kind("ccache", _TMP, Group.COMPILER)
FAILED_BUILDS = Kind("failed-builds", _TMP, Group.COMPILER)
UV = Kind("uv", _TMP, Group.RECORDS, one_entry=True, written_in_place=True)
CONDA = Kind("conda", _TMP, Group.RECORDS, one_entry=True, written_in_place=True)
RESOLVER_PYTHON = Kind("resolver-python", _TMP, Group.RECORDS)
DEFAULT_INDEX = Kind("default-index", _TMP, Group.RECORDS, "json")
ELF_FACTS = Kind("elf-facts", _TMP, Group.RECORDS)
WHEEL_CONTENTS = Kind("wheel-contents", _TMP, Group.RECORDS, "json")
LICENCES = Kind("licences", _TMP, Group.RECORDS, "json")
TRIMMED_FILES = Kind("trimmed-files", _TMP, Group.RECORDS, "json")
"""Each lists what trimming changes in one tree."""

ALL = tuple(value for value in globals().values() if isinstance(value, Kind))

LEFTOVERS = Kind("leftovers", _CACHE, Group.LEFTOVERS)
"""Stands for whatever belongs to no other kind."""
