"""Auditing an image or a virtual environment."""

import contextlib
import os
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from envkit.api.opening import open_cache
from envkit.diagnose.finding import Finding
from envkit.model.cuda import parse_gpu
from envkit.model.platforms import Cpu, parse_cpu
from envkit.store.cache import Cache
from envkit.support.errors import InputError
from envkit.support.files import StrPath

if TYPE_CHECKING:
    from envkit.diagnose.audit.report import Target
    from envkit.diagnose.audit.subject import Subject

    Audited = tuple[Subject, tuple[str, ...]]


class Audit(list[Finding]):
    """The findings, errors first, and what they were judged for."""

    platform: Cpu
    gpus: tuple[str, ...]

    @property
    def errors(self) -> list[Finding]:
        return [finding for finding in self if finding.severity == "error"]


class Auditable(ABC):
    cache: Cache

    @abstractmethod
    def _subject(self, platform: str | None) -> "contextlib.AbstractContextManager[Audited]":
        """What to read, and the causes that it allows."""

    def audit(self, *, gpus: Sequence[str] = (), platform: str | None = None, driver: str = "") -> Audit:
        """Finds the libraries that will not load on that CPU, those GPUs and that driver."""
        from envkit.diagnose.audit.locate import cuda_of_driver
        from envkit.diagnose.audit.report import audit

        targets, driver_cuda = tuple(map(parse_gpu, gpus)), cuda_of_driver(driver) if driver else ""
        cpu = parse_cpu(platform) if platform else None
        with self._subject(platform) as (subject, allow):
            subject.cpu, subject.gpus = cpu or subject.cpu, targets or subject.gpus
            subject.driver_cuda = driver_cuda
            findings = Audit(audit(subject, self.cache, allow))
        findings.platform, findings.gpus = subject.cpu, subject.gpus
        return findings

    def targets(self, *, platform: str | None = None) -> "list[Target]":
        """Each ELF file's CPU, alignment and GPU code."""
        from envkit.diagnose.audit.report import list_targets

        with self._subject(platform) as (subject, _):
            return list_targets(subject, self.cache)


class Venv(Auditable):
    """A virtual environment, or a root folder that envkit did not build."""

    def __init__(self, path: StrPath, cache: Cache | None = None) -> None:
        self.path, self.cache = Path(path).resolve(), cache or open_cache()

    @classmethod
    def find(cls, reference: StrPath, cache: Cache | None = None) -> "Venv | None":
        """Nothing, if `reference` is no such folder."""
        from envkit.diagnose.audit.locate import is_plain_folder

        return cls(reference, cache) if is_plain_folder(Path(reference).resolve()) else None

    @contextlib.contextmanager
    def _subject(self, platform: str | None) -> "Iterator[Audited]":
        from envkit.diagnose.audit.locate import folder_subject

        if not self.find(self.path, self.cache):
            raise InputError(
                f"{os.path.relpath(self.path)} is no image and no virtual environment: "
                "it has no site-packages folder.",
                remedy="Give the folder that holds pyvenv.cfg, a built image, or a stack.",
            )
        yield folder_subject(self.path), ()
