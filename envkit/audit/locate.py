"""Turns what the user names into something to audit."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from packaging.version import Version

from envkit import cuda
from envkit.audit.elf import MAGIC, DamagedError, open_elf
from envkit.audit.subject import SITE_FOLDERS, Subject
from envkit.cache import Cache
from envkit.errors import InputError
from envkit.files import read_text
from envkit.inside import layout
from envkit.platforms import CPUS, Cpu, host_cpu, parse_cpu


def open_subject(
    reference: str, cache: Cache, *, gpus: Sequence[str] = (), platform: str | None = None, driver: str = ""
) -> tuple[Subject, tuple[str, ...]]:
    """A virtual environment, any root folder or an envkit image; and the causes that it allows."""
    targets, driver_cuda = tuple(map(cuda.parse_gpu, gpus)), cuda_of_driver(driver) if driver else ""
    cpu = parse_cpu(platform) if platform else None
    path, allow = Path(reference).resolve(), tuple[str, ...]()
    is_image = os.path.exists(f"{path}{layout.IMAGE_INFO}") or os.path.exists(path / "oci-layout")
    if not is_image and _is_root(path):
        subject = Subject(
            str(path), ("/",), host_cpu(), {"PATH": f"{layout.VENV}/bin:/usr/local/bin:/usr/bin:/bin"}
        )
        subject.cpu = _cpu_of(subject, subject.interpreter() or subject.which("sh"))
    elif not is_image and _is_environment(path):
        subject = Subject("", (str(path), *_inherited_sites(path)), host_cpu(), os.environ)
        subject.cpu = _cpu_of(subject, subject.interpreter())
    elif not is_image and os.path.isdir(path) and not os.path.isfile(f"{path}.toml") and "/" in reference:
        raise InputError(
            f"{reference} is no image and no virtual environment: it has no site-packages folder.",
            remedy="Give the folder that holds pyvenv.cfg, a built image, or a stack.",
        )
    else:
        from envkit.image.open import open_image

        # For an image that is already built, the platform is the question asked, and selects nothing.
        is_built = is_image or (os.path.isfile(path) and path.suffix.lower() not in (".toml", ".lock"))
        image = open_image(reference, cache, None if is_built else platform)
        subject, allow = Subject.of_image(image), image.info.allow
    subject.cpu, subject.gpus, subject.driver_cuda = cpu or subject.cpu, targets or subject.gpus, driver_cuda
    return subject, allow


def cuda_of_driver(driver: str) -> str:
    """The newest CUDA whose PTX a driver, such as `570.124.06` or `570`, compiles."""
    if re.fullmatch(r"\d{3}(\.\d+){0,2}", driver.strip()):
        branch = Version(driver).major
        toolkits = cuda.table().toolkits
        if known := [name for name, toolkit in toolkits.items() if Version(toolkit.driver).major <= branch]:
            return max(known, key=Version)
    raise InputError(
        f"Unknown driver '{driver}'.", remedy="Give a version from 525 on, as nvidia-smi prints it."
    )


def _is_root(path: Path) -> bool:
    return os.path.isdir(path / "usr") and not os.path.exists(path / "pyvenv.cfg")


def _is_environment(path: Path) -> bool:
    patterns = ("pyvenv.cfg", "*.dist-info", "site-packages", "lib*/python*/site-packages")
    return os.path.isdir(path) and (path.name in SITE_FOLDERS or any(any(path.glob(p)) for p in patterns))


def _inherited_sites(venv: Path) -> list[str]:
    """The base interpreter's packages, if the environment sees them."""
    text = read_text(venv / "pyvenv.cfg") if (venv / "pyvenv.cfg").is_file() else ""
    pairs = (line.partition("=") for line in text.splitlines())
    settings = {key.strip().lower(): value.strip() for key, _, value in pairs}
    if settings.get("include-system-site-packages", "").lower() != "true" or "home" not in settings:
        return []
    base, versions = Path(settings["home"]).parent, [folder.name for folder in venv.glob("lib/python*")]
    libraries = [base / lib / version for lib in ("lib", "local/lib") for version in (*versions, "python3")]
    folders = (library / name for library in libraries for name in SITE_FOLDERS)
    return sorted({str(folder.resolve()) for folder in folders if folder.is_dir()})


def _cpu_of(subject: Subject, program: str | None) -> Cpu:
    """The CPU of a program, or this machine's if it is none that can be read."""
    if program and subject.has_file(program):
        path = subject.host(subject.real(program))
        try:
            with open(path, "rb") as stream:
                if stream.read(len(MAGIC)) == MAGIC:
                    with open_elf(path) as file:
                        return next((cpu for cpu in CPUS if cpu == file.cpu), host_cpu())
        except (OSError, DamagedError):
            pass
    return host_cpu()
