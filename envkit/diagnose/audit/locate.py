"""Turns a virtual environment or a foreign root folder into something to audit."""

import os
import re
from pathlib import Path

from envkit.diagnose.audit.subject import SITE_FOLDERS, Subject
from envkit.formats.elf import MAGIC, DamagedError, open_elf
from envkit.in_image.common import layout
from envkit.model import cuda
from envkit.model.platforms import CPUS, Cpu, host_cpu
from envkit.support.errors import InputError
from envkit.support.files import read_text


def is_plain_folder(path: Path) -> bool:
    """Whether it is a virtual environment, or a root folder that envkit did not build."""
    is_image = os.path.exists(f"{path}{layout.IMAGE_INFO}") or os.path.exists(path / "oci-layout")
    return not is_image and (_is_root(path) or _is_environment(path))


def folder_subject(path: Path) -> Subject:
    if _is_root(path):
        subject = Subject(
            str(path), ("/",), host_cpu(), {"PATH": f"{layout.VENV}/bin:/usr/local/bin:/usr/bin:/bin"}
        )
        subject.cpu = _cpu_of(subject, subject.interpreter() or subject.which("sh"))
    else:
        subject = Subject("", (str(path), *_inherited_sites(path)), host_cpu(), os.environ)
        subject.cpu = _cpu_of(subject, subject.interpreter())
    return subject


def cuda_of_driver(driver: str) -> str:
    """The newest CUDA whose PTX a driver, such as `570.124.06` or `570`, compiles."""
    if re.fullmatch(r"\d{3}(\.\d+){0,2}", driver.strip()) and (known := cuda.cuda_of_driver(driver)):
        return known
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
