"""`envkit.Image`."""

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Self, Unpack

from envkit.api.auditing import Auditable, Venv
from envkit.api.opening import cache_for
from envkit.formats.image_files import image_compression, image_kind
from envkit.images.interface import AnyImage
from envkit.images.origins import find_origin
from envkit.images.projects import with_projects
from envkit.in_image.common.layout import IMAGE_INFO
from envkit.model.image_info import ImageInfo, Unpacked
from envkit.model.platforms import Cpu
from envkit.store.cache import Cache
from envkit.support.files import StrPath
from envkit.support.linux import require_linux

if TYPE_CHECKING:
    from envkit.api.auditing import Audited
    from envkit.builder.reproduce import Verdict
    from envkit.check.check_report import Report
    from envkit.cluster.jobs import Submitted
    from envkit.cluster.settings import CheckSettings, JobSettings, LaunchSettings
    from envkit.container.options import RunSettings
    from envkit.diagnose.sizes import PackageSize
    from envkit.share.push import Pushed


class Image(Auditable):
    """An OCI layout, a SIF, a squashfs, or a stack's image, which is built when it is first needed."""

    def __init__(self, source: AnyImage, digest: str = "", editable: Sequence[Path] = ()) -> None:
        self._source, self._editable, self.cache = source, editable, source.cache
        self.digest = digest
        """Set by `Stack.build`: the digest of the file, or of an OCI layout's manifest."""

    @classmethod
    def open(
        cls,
        reference: StrPath | None = None,
        *,
        environment: str | None = None,
        platform: str | None = None,
        offline: bool = False,
        cache: Cache | None = None,
        editable: Iterable[StrPath] = (),
    ) -> Self:
        """`reference` is the path of a built image, or anything that `Stack.open` takes.

        Commands in the image import from the `editable` folders, and edits there make no lock stale.
        """
        folders = tuple(map(Path, editable))
        source = find_origin(reference, environment).image(cache_for(cache, offline), platform, folders)
        return cls(source, editable=folders)

    def __repr__(self) -> str:
        return f"Image({str(self._source.reference)!r})"

    @property
    def path(self) -> Path | None:
        """None for a stack's image, which exists only in the cache."""
        return self._source.path

    @property
    def format(self) -> str | None:
        return image_kind(self.path) if self.path else None

    @property
    def compression(self) -> str | None:
        """`gzip` or `zstd`, for an image that has a path."""
        return image_compression(self.path) if self.path else None

    @property
    def info(self) -> ImageInfo:
        """What the image says about itself."""
        return self._source.info

    @property
    def platform(self) -> Cpu:
        return self.info.platform

    def run(self, command: Sequence[str] = (), **settings: "Unpack[RunSettings]") -> int:
        """Runs the command, or the image's own, on this process's streams. Returns its exit status."""
        from envkit.container.options import read_settings
        from envkit.container.session import run_command
        from envkit.overlays.laying import lay_over

        require_linux("Running an image")
        settings.setdefault("editable", self._editable)
        if not (words := _words(command)):
            settings["pwd"] = settings.get("pwd") or self.info.workdir or None
        asked = read_settings(settings)

        def entry_script() -> Path:
            from envkit.cluster.jobs import entry_script_for

            return entry_script_for(self._source, asked)

        source, options = lay_over(self._source, asked)
        return run_command(source, words, options, entry_script)

    def shell(self, **settings: "Unpack[RunSettings]") -> int:
        from envkit.container.session import SHELL

        return self.run(SHELL, **settings)

    def check(self, **settings: "Unpack[CheckSettings]") -> "Report":
        """Runs the image's own checks, here or with `slurm` on each node of an allocation."""
        from envkit.cluster.checking import check

        require_linux("Checking an image")
        settings.setdefault("editable", self._editable)
        return check(self._source, settings)

    def job(self, command: Sequence[str] = (), **settings: "Unpack[JobSettings]") -> "Submitted":
        """Makes a script that runs the command on each node. It can also write it, submit it and wait."""
        from envkit.cluster.jobs import make_job

        settings.setdefault("editable", self._editable)
        return make_job(self._source, _words(command), settings)

    def launch(self, command: Sequence[str] = (), **settings: "Unpack[LaunchSettings]") -> int:
        """Runs the command as a job would, in the allocation that this process is in. Returns its status."""
        from envkit.cluster.jobs import launch

        settings.setdefault("editable", self._editable)
        return launch(self._source, _words(command), settings)

    def push(
        self,
        reference: str,
        *,
        format: str | None = None,
        replace: bool = False,
        plain_http: bool = False,
        attach: bool = True,
    ) -> "Pushed":
        """Sends it to a registry, with its SBOM and provenance. A stack sends each platform that is built."""
        from envkit.share.registries import push

        return push(with_projects(self._source), reference, format, replace, plain_http, attach)

    def size(self) -> "list[PackageSize]":
        """The size of each package's files, largest first."""
        return with_projects(self._source).sizes()

    def verify(self, *, sources: StrPath = ".", offline: bool = False) -> "Verdict":
        """Rebuilds it from the lock inside it, and compares. `sources` is the folder of its definition."""
        source = self._source
        return (
            find_origin(str(source.reference))
            .image(cache_for(self.cache, offline), source.platform)
            .verify(Path(sources))
        )

    @contextlib.contextmanager
    def _subject(self, platform: str | None) -> "Iterator[Audited]":
        from envkit.diagnose.audit.subject import Subject

        if self.path and self.format == "folder" and not Path(f"{self.path}{IMAGE_INFO}").exists():
            with Venv(self.path, self.cache)._subject(platform) as found:
                yield found
            return
        source = with_projects(self._source.preferring(platform))
        with source.opened(audit=False) as root:
            yield Subject.of_image(Unpacked(source.info, root)), source.info.allow


def _words(command: Sequence[str]) -> list[str]:
    if isinstance(command, str):
        raise TypeError('Give the command as a list of words, such as ["python", "train.py"].')
    return [str(word) for word in command]
