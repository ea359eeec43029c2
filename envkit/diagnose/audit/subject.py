"""What is audited: an image's root folder, or a virtual environment with its host's libraries."""

import glob
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from envkit.diagnose.audit.policy import policy
from envkit.in_image.common.links import follow_links
from envkit.model.image_info import Unpacked
from envkit.model.platforms import Cpu, host_cpu

SITE_FOLDERS = ("site-packages", "dist-packages")
_MAX_LINKS = 40
_DEFAULT_PATH = "/usr/local/bin:/usr/bin:/bin"


@dataclass
class Subject:
    """Its paths are those that a program inside would see. `host` turns one into a path to open."""

    root: str
    """Empty for a virtual environment, which sees the host's files."""
    folders: tuple[str, ...]
    """The folders whose files are judged."""
    cpu: Cpu
    env: Mapping[str, str]
    gpus: tuple[str, ...] = ()
    cuda: str = ""
    driver_cuda: str = ""
    """The newest CUDA that the target's driver supports, if the user says."""
    _real: dict[str, str] = field(default_factory=dict)

    @classmethod
    def of_image(cls, image: Unpacked) -> "Subject":
        info = image.info
        return cls(str(image.root.resolve()), ("/",), info.platform, info.env, info.gpus, info.cuda)

    @property
    def is_image(self) -> bool:
        return bool(self.root)

    def assumes(self, library: str) -> bool:
        """An environment for another CPU will run on a host whose system libraries cannot be seen."""
        return not self.is_image and self.cpu != host_cpu() and bool(policy().system.fullmatch(library))

    def host(self, path: str) -> str:
        return self.root + path

    def real(self, path: str, depth: int = 0) -> str:
        """Follows links without leaving the root, `depth` of them already. The result need not exist."""
        if path not in self._real:
            try:
                self._real[path] = follow_links(self.root, path, _MAX_LINKS - depth)
            except OSError:
                self._real[path] = "/"
        return self._real[path]

    def has_file(self, path: str) -> bool:
        return os.path.isfile(self.host(self.real(path)))

    def read(self, path: str) -> str:
        """Empty if there is no such file."""
        if not self.has_file(path) or not os.access(file := self.host(self.real(path)), os.R_OK):
            return ""
        return Path(file).read_text(encoding="utf-8-sig", errors="replace")

    def glob(self, folder: str, pattern: str) -> list[str]:
        folder = self.real(folder)
        return [os.path.join(folder, name) for name in sorted(glob.glob(pattern, root_dir=self.host(folder)))]

    def search_path(self, variable: str, default: str = "") -> list[str]:
        return [folder for folder in self.env.get(variable, default).split(":") if folder.startswith("/")]

    def which(self, program: str) -> str | None:
        """Also finds a link that leads nowhere."""
        paths = (
            os.path.join(self.real(folder), program) for folder in self.search_path("PATH", _DEFAULT_PATH)
        )
        return next((path for path in paths if os.path.lexists(self.host(path))), None)

    def interpreter(self) -> str | None:
        if self.is_image:
            return self.which("python") or self.which("python3")
        paths = (os.path.join(self.folders[0], "bin", name) for name in ("python", "python3"))
        return next(filter(os.path.lexists, paths), None)

    def system_folders(self) -> list[str]:
        """Where the loader looks last. It knows ld.so.conf only through the cache that ldconfig writes."""
        configured = self._configured("/etc/ld.so.conf", 0) if self.has_file("/etc/ld.so.cache") else ()
        triplet = f"{self.cpu}-linux-gnu"
        return [
            *configured,
            f"/lib/{triplet}",
            f"/usr/lib/{triplet}",
            "/lib64",
            "/usr/lib64",
            "/lib",
            "/usr/lib",
        ]

    def _configured(self, path: str, depth: int) -> Iterator[str]:
        for line in re.sub("#.*", "", self.read(path)).splitlines():
            if (words := line.split())[:1] == ["include"] and depth < 4:
                for folder, pattern in (os.path.split(os.path.join("/etc", word)) for word in words[1:]):
                    for included in self.glob(folder, pattern):
                        yield from self._configured(included, depth + 1)
            elif line.strip().startswith("/"):
                yield line.strip()

    def walk(self) -> tuple[list[str], list[str]]:
        """The regular files that may be ELF, and the site-packages folders."""
        files, sites = [], []
        skipped, pending = policy().skipped_suffixes, [folder.rstrip("/") for folder in self.folders]
        while pending:
            folder = pending.pop()
            is_site = os.path.basename(folder) in SITE_FOLDERS
            try:
                children = list(os.scandir(self.host(folder + "/")))
            except PermissionError:
                continue
            for child in children:
                name = child.name
                if child.is_dir(follow_symlinks=False):
                    is_site = is_site or (name.endswith(".dist-info") and folder in self.folders)
                    if name != "__pycache__" and f"{folder}/{name}" not in ("/proc", "/sys", "/dev"):
                        pending.append(f"{folder}/{name}")
                elif name.rpartition(".")[2] not in skipped and child.is_file(follow_symlinks=False):
                    files.append(f"{folder}/{name}")
            if is_site:
                sites.append(folder)
        return sorted(files), sorted(sites)
