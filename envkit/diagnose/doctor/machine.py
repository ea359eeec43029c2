"""What is wrong with the machine as a place to run containers on a GPU."""

import os
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path

from packaging.version import Version

from envkit.diagnose.doctor import ask
from envkit.diagnose.doctor.host import Host
from envkit.diagnose.doctor.nvidia import NO_DEVICE, Nvidia
from envkit.diagnose.finding import Finding
from envkit.formats.elf import open_elf
from envkit.in_image.common.driver import Driver, search_folders
from envkit.support.files import human_size

TYPICAL_DOWNLOAD = 3_000_000_000
"""Of an image with torch. It stands in for a stack with no lock."""
# In multiples of the download: unpacked files take about two, and a packed image one.
_APPTAINER_ROOM, _CACHE_ROOM, _UNPACKED_ROOM = 3, 2, 2
_CACHE_FILES, _UNPACKED_FILES = 3_000, 60_000
"""Of an image with torch."""
_GRAPHICS = ("libGLdispatch.so.0", "libGL.so.1", "libGLX.so.0", "libEGL.so.1", "libOpenGL.so.0")
_NIX_DRIVER = "run/opengl-driver/lib"


def missing_gpu(nvidia: Nvidia) -> str:
    """Why no GPU can be used, or nothing if one can."""
    if nvidia.init_status == 0 and nvidia.gpus:
        return ""
    if nvidia.load_error:
        return f"Cannot load {nvidia.library}: {nvidia.load_error}."
    if nvidia.init_status is None and (nvidia.kernel_module or nvidia.gpus):
        return "The NVIDIA kernel module is loaded, but the loader finds no libcuda.so.1."
    if nvidia.init_status is None:
        return "This machine shows no NVIDIA driver. It can still lock, build and audit."
    if nvidia.init_status not in (0, NO_DEVICE):
        return f"The driver does not start: cuInit gives error {nvidia.init_status}."
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    return "The driver sees no GPU." + (
        f" CUDA_VISIBLE_DEVICES is '{visible}'." if visible is not None else ""
    )


def namespace_findings(host: Host) -> Iterator[Finding]:
    if not host.user_namespaces:
        message = f"Cannot create a user namespace ({host.namespace_fault})."
        if other := _privileged_runner():
            yield Finding(
                "fakeroot-or-userns-unavailable", "warning", f"{message} {other} can still run images."
            )
        else:
            yield Finding(
                "fakeroot-or-userns-unavailable", "error", f"{message} No runner here runs without one."
            )


def setuid_apptainer() -> str:
    """The name of the Apptainer or Singularity that is installed with its setuid helper, if one is."""
    for name in ("apptainer", "singularity"):
        program = shutil.which(name)
        if program and os.path.exists(
            Path(program).resolve().parent.parent / f"libexec/{name}/bin/starter-suid"
        ):
            return name
    return ""


def _privileged_runner() -> str:
    if name := setuid_apptainer():
        return f"The setuid {name}"
    docker = shutil.which("docker")
    return (
        "Docker"
        if docker and ask.output([docker, "version", "--format", "{{.Server.Version}}"]).strip()
        else ""
    )


def _has_apptainer(host: Host) -> bool:
    return bool({"apptainer", "singularity"} & host.engines.keys())


def space_findings(host: Host, download_size: int) -> Iterator[Finding]:
    cause, tmp = "cache-out-of-space", host.space["tmp"]
    if tmp.path.is_relative_to(host.space["cache"].path):
        places = [("cache", cause, "envkit's cache", _CACHE_ROOM + _UNPACKED_ROOM, _UNPACKED_FILES)]
    else:
        places = [
            ("cache", cause, "envkit's cache", _CACHE_ROOM, _CACHE_FILES),
            ("tmp", cause, "envkit's tmp-dir", _UNPACKED_ROOM, _UNPACKED_FILES),
        ]
    # On a cluster, Apptainer is often a module that only the job loads.
    if _has_apptainer(host) or "APPTAINER_TMPDIR" in os.environ:
        places.append(
            ("apptainer", "apptainer-tmp-out-of-space", "Apptainer's temporary folder", _APPTAINER_ROOM, 0)
        )
    for key, cause, title, factor, files in places:
        space, wanted = host.space[key], factor * (download_size or TYPICAL_DOWNLOAD)
        if space.fault:
            yield Finding(cause, "warning", f"{title}, {space.path}, cannot be written: {space.fault}.")
        elif space.free < wanted:
            image = "this image" if download_size else "an image with torch"
            message = f"{title}, {space.path}, has {human_size(space.free)} free; {image} takes about"
            yield Finding(cause, "warning", f"{message} {human_size(wanted)} there.")
        elif space.free_files is not None and space.free_files < files:
            message = f"{title}, {space.path}, has room for {space.free_files} more files;"
            yield Finding(cause, "warning", f"{message} an image with torch takes about {files} there.")


def page_findings(host: Host) -> Iterator[Finding]:
    if host.page_size > 4096:
        message = f"Pages are {host.page_size >> 10} KiB. `envkit audit` finds what cannot load on them."
        yield Finding("page-size-64k", "warning", message)


def nix_findings(host: Host, top: Path) -> Iterator[Finding]:
    library = host.nvidia.library
    if "nix" in host.engines and library and not os.path.exists(top / _NIX_DRIVER / "libcuda.so.1"):
        # Nix's loader ignores the host's linker cache, but not this variable.
        named = os.environ.get("LD_LIBRARY_PATH", "").split(":")
        if not any(os.path.exists(f"{folder}/libcuda.so.1") for folder in named if folder):
            message = f"Programs from Nix look in /{_NIX_DRIVER}, and the driver is in {library.parent}."
            yield Finding("nix-driver-not-visible", "warning", message)


def glibc_findings(host: Host, driver: Driver, glibc: str) -> Iterator[Finding]:
    """`envkit run` binds the driver's compute libraries; `apptainer --nv` the graphics ones too."""
    cause = "host-libs-need-newer-glibc"
    for path, needed in _needing_more(driver.libraries.values(), glibc):
        yield Finding(cause, "error", f"The driver's {path} needs glibc {needed}, and the image has {glibc}.")
    if _has_apptainer(host):
        graphics = (folder / name for folder in search_folders() for name in _GRAPHICS)
        for path, needed in _needing_more(graphics, glibc):
            message = f"`apptainer --nv` binds {path}, which needs glibc {needed}, and the image has {glibc}."
            yield Finding(cause, "warning", message)


def _needing_more(libraries: Iterable[Path], glibc: str) -> Iterator[tuple[Path, Version]]:
    for path in dict.fromkeys(libraries):
        try:
            with open_elf(str(path)) as file:
                names = [name for names in file.versions_needed().values() for name in names]
        except (OSError, ValueError):
            continue
        versions = [Version(name.removeprefix("GLIBC_")) for name in names if name.startswith("GLIBC_2.")]
        if versions and max(versions) > Version(glibc):
            yield path, max(versions)
