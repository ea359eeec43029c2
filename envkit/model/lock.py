"""The lock: every byte that goes into an image, and everything that says what to do with them."""

from typing import Annotated, Any, Literal
from urllib.parse import unquote, urlsplit

from packaging.utils import canonicalize_name
from pydantic import Field, StringConstraints, model_validator

from envkit.model.base import Model
from envkit.model.fields import (
    BuildSystem,
    DriverVersion,
    GpuTarget,
    ImagePath,
    LabelName,
    PackageName,
    Platform,
    ProgramName,
    RelativePath,
    SearchFolder,
    Sha256,
    Text,
    Url,
    User,
    VariableName,
)
from envkit.model.platforms import Cpu
from envkit.model.recipe import Recipe, Toolchain
from envkit.model.requirements import Requirements
from envkit.support.files import sha256_json

FORMAT = 3
"""Format 2 adds a checksum, what each package requires, and the keys for files, programs and commands.

Format 3 adds environments, projects and `inputs`.
"""

PROJECT_PREFIX = "project:"
"""Starts the path of a project's folder."""

Kind = Literal["deb", "conda", "wheel", "download"]
Word = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9_][A-Za-z0-9_.+~:!-]*$")]
Commit = Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{40}$")]


class File(Model):
    origin: Text
    """debian(-security), apt:NAME, conda-forge, pypi, index:NAME, crates, url, git, registry or local."""
    path: Text
    """Under the archive or channel; a file name on an index; URL or URL@COMMIT; or relative to the lock."""
    size: int = Field(ge=0)
    sha256: Sha256
    snapshot: Annotated[str, StringConstraints(pattern=r"^(\d{8}T\d{6}Z)?$")] = ""
    """When Debian's archive held this file, if that was not at `Settings.debian_snapshot`."""

    @property
    def filename(self) -> str:
        """As on a disk: without a URL's query, fragment or escapes."""
        if self.origin == "url":
            return unquote(urlsplit(self.path).path.rpartition("/")[2]).replace("/", "%2F")
        return self.path.rpartition("/")[2]


class Package(File):
    """A built package. `uses` lists the sets that it belongs to: see `Use`."""

    name: Word
    version: Word
    uses: tuple[str, ...] = ()
    variant: str = ""
    """The label of a variant wheel."""
    requires: tuple[Word, ...] = ()
    """The names of the packages in an image that this one brings in."""
    omit: tuple[RelativePath, ...] = ()
    """Files under site-packages to leave out, because another wheel's copy is used."""

    @property
    def kind(self) -> Kind:
        if any(use.startswith(Use.downloads("")) for use in self.uses):
            return "download"
        if self.filename.endswith(".deb"):
            return "deb"
        return "wheel" if self.filename.endswith(".whl") else "conda"


class Git(Model):
    url: Url
    commit: Commit
    tag: Text = ""
    """A tag at that commit, for version labels that ask git."""
    requested: Text = ""
    """The revision that the definition asked for. While it stays, relocking keeps the commit."""
    submodules: dict[RelativePath, Commit] = Field(default_factory=dict)


class Source(Model):
    """A package that envkit builds. It has an `archive` or `git`; a local folder is locked as an archive."""

    name: PackageName
    version: Word
    platforms: tuple[Platform, ...]
    archive: File | None = None
    git: Git | None = None
    subdirectory: RelativePath = ""
    toolchain: Toolchain
    requires_dist: tuple[Text, ...] = ()
    build_requires: tuple[Text, ...] = ()
    """As the source declares them. They are locked in the set `Use.build`."""
    has_kernels: bool = False
    """Whether it has CUDA files, so that its wheel must have GPU code."""
    cuda_switches: tuple[Text, ...] = ()
    """What may turn those on: `-DNAME=VALUE` for CMake, or else a variable, `NAME=VALUE`."""
    needs: tuple[PackageName, ...] = ()
    """Other sources of this lock whose wheels the build needs."""
    patches: tuple[str, ...] = ()
    """Keys of `Lock.files`."""
    requires: tuple[Word, ...] = ()
    """The names of the packages in an image that this one brings in."""

    @property
    def is_project(self) -> bool:
        return bool(self.archive and self.archive.path.startswith(PROJECT_PREFIX))

    @property
    def is_left_out(self) -> bool:
        """A lock file holds no project's content. Until that is filled in, the image lacks the project."""
        return bool(self.archive and self.is_project and not self.archive.size)


class Program(Model):
    """A project that is built and installed under /usr/local. It has an `archive` or `git`."""

    name: ProgramName
    archive: File | None = None
    git: Git | None = None
    subdirectory: RelativePath = ""
    build: BuildSystem
    options: tuple[Text, ...] = ()
    install: dict[RelativePath, RelativePath] = Field(default_factory=dict)
    toolchain: Literal["c", "cuda"]
    needs: tuple[ProgramName, ...] = ()


class AddedFile(Model):
    """One entry of the definition's `[files]`."""

    target: ImagePath
    file: File
    """The file itself, or for a folder, a tar that holds it as `source/`."""
    folder: bool = False
    executable: bool = False


class Base(Model):
    """The user's base image, for one CPU."""

    reference: Text
    digest: Annotated[str, StringConstraints(pattern=r"^sha256:[0-9a-f]{64}$")]
    layers: tuple[File, ...]
    glibc: str = ""
    nvcc: bool = False
    """Whether it has its own CUDA compiler."""
    site_packages: tuple[Text, ...] = ()
    python: Text = ""
    """The path of its interpreter, when it provides Python packages."""
    provided: dict[PackageName, Word] = Field(default_factory=dict)
    env: dict[Text, Text] = Field(default_factory=dict)

    @property
    def size(self) -> int:
        return sum(layer.size for layer in self.layers)


class Settings(Model):
    description: Text = ""
    python: Annotated[str, StringConstraints(pattern=r"^3\.\d+\.\d+$")]
    cuda: Annotated[str, StringConstraints(pattern=r"^\d+\.\d+$")]
    platforms: tuple[Platform, ...]
    gpus: tuple[GpuTarget, ...]
    profile: Literal["training", "minimal"] = "training"
    debian: Word
    debian_snapshot: Word
    """A moment when Debian's archive held the locked files."""
    env: dict[VariableName, Text] = Field(default_factory=dict)
    indexes: dict[Word, Url] = Field(default_factory=dict)
    checks: tuple[str, ...] = ()
    """Keys of `Lock.files`."""
    allow: tuple[str, ...] = ()
    requested: dict[Kind, tuple[Word, ...]] = Field(default_factory=dict)
    """The packages of each kind that the definition itself names."""
    requirements: Requirements | None = None
    """Locks of formats 1 and 2 may lack it."""
    driver: DriverVersion = ""
    """The NVIDIA driver of the newest toolkit that the stack or one of its wheels comes from."""
    oldest_driver: DriverVersion = ""
    """The definition's `driver`."""
    compat_drivers: dict[Platform, Annotated[str, StringConstraints(pattern=r"^\d+( \d+)*$")]] = Field(
        default_factory=dict
    )
    """The driver branches on which the set `Use.compat` is used."""
    searched_indexes: tuple[Word, ...] = ()
    """Those of `indexes` that are searched for every package, in order."""
    apt_repositories: dict[Word, Url] = Field(default_factory=dict)
    prepend_env: dict[VariableName, tuple[SearchFolder, ...]] = Field(default_factory=dict)
    command: tuple[Text, ...] = ()
    entrypoint: tuple[Text, ...] = ()
    user: User = ""
    workdir: ImagePath | None = None
    labels: dict[LabelName, Text] = Field(default_factory=dict)
    compilers: bool = False
    trim_gpu_code: bool | tuple[PackageName, ...] = False


class Use:
    """The names of the sets in a lock. `host` is the CPU that builds, `target` the CPU of the image."""

    @staticmethod
    def image(target: Cpu) -> str:
        return f"image/{target}"

    @staticmethod
    def nvcc(target: Cpu) -> str:
        """The CUDA compiler, as a program for that CPU. It enters an image only if a recipe asks."""
        return f"nvcc/{target}"

    @staticmethod
    def cuda(target: Cpu) -> str:
        """The CUDA headers and run-time library that any CUDA source needs."""
        return f"cuda/{target}"

    @staticmethod
    def python(cpu: Cpu) -> str:
        return f"python/{cpu}"

    @staticmethod
    def tools(host: Cpu) -> str:
        """bubblewrap, a static busybox, and the C library under them and under Python."""
        return f"tools/{host}"

    @staticmethod
    def emulator(host: Cpu) -> str:
        return f"emulator/{host}"

    @staticmethod
    def bootstrap(host: Cpu) -> str:
        """What a rendered recipe needs before it can unpack anything else: Debian's Python and git."""
        return f"bootstrap/{host}"

    @staticmethod
    def compiler(host: Cpu, target: Cpu) -> str:
        return f"compiler/{host}/{target}"

    @staticmethod
    def build(target: Cpu, source: str) -> str:
        """Wheels and Debian libraries that one source is built against."""
        return f"build/{target}/{source}"

    @staticmethod
    def build_tools(host: Cpu, source: str) -> str:
        """Programs that one source's build starts, such as ninja and git."""
        return f"build-tools/{host}/{source}"

    @staticmethod
    def downloads(source: str) -> str:
        """What one source's build would fetch: CMake's dependencies, and crates."""
        return f"downloads/{source}"

    @staticmethod
    def rust(host: Cpu, target: Cpu) -> str:
        return f"rust/{host}/{target}"

    @staticmethod
    def conda(target: Cpu) -> str:
        """The definition's `conda-packages`, with their dependencies."""
        return f"conda/{target}"

    @staticmethod
    def compat(target: Cpu) -> str:
        """NVIDIA's forward-compatibility libraries."""
        return f"compat/{target}"

    @staticmethod
    def program(target: Cpu, name: str) -> str:
        """The Debian libraries that one program is built against."""
        return f"program/{target}/{name}"

    @staticmethod
    def program_tools(host: Cpu, name: str) -> str:
        """The Debian programs that one program's build starts, such as CMake."""
        return f"program-tools/{host}/{name}"


class Lock(Model):
    format: int = 1
    definition: Sha256
    """The digest of the definition, with the user's recipes and local sources."""
    inputs: dict[Text, Text] = Field(default_factory=dict)
    """What that digest covers, item by item, so that a stale lock can say what has changed."""
    commit: Annotated[str, StringConstraints(pattern=r"^([0-9a-f]{40,64}(-dirty)?)?$")] = ""
    """The project's commit, once its content is filled in. It ends in `-dirty` if files differ from that."""
    stack: Settings
    bases: dict[Platform, Base] = Field(default_factory=dict)
    sources: tuple[Source, ...] = ()
    programs: tuple[Program, ...] = ()
    added_files: tuple[AddedFile, ...] = ()
    packages: tuple[Package, ...] = ()
    recipes: dict[PackageName, Recipe] = Field(default_factory=dict)
    """With placeholders filled in. Their `check` and `patches` are keys of `files`."""
    files: dict[RelativePath, Text] = Field(default_factory=dict)
    """The text of checks and patches, so that a lock builds on its own."""

    @model_validator(mode="before")
    @classmethod
    def _without_checksum(cls, data: Any) -> Any:
        """It belongs to the file, and is the digest of all the rest."""
        return {k: v for k, v in data.items() if k != "checksum"} if isinstance(data, dict) else data

    @property
    def digest(self) -> str:
        """Of the content, so that line ends and comments do not count."""
        return sha256_json(self.plain())

    def select(self, use: str, kind: Kind | None = None) -> list[Package]:
        return [p for p in self.packages if use in p.uses and kind in (None, p.kind)]

    def sources_for(self, target: Cpu) -> list[Source]:
        return [source for source in self.sources if target in source.platforms]

    def keeps_compilers(self, target: Cpu) -> bool:
        """Whether the image has nvcc and ninja, because the definition or a package's recipe asks."""
        names = self.python_versions(target).keys() & self.recipes.keys()
        return self.stack.compilers or any(self.recipes[name].runtime.nvcc for name in names)

    def python_versions(self, target: Cpu) -> dict[str, str]:
        """The version of each Python package in the image: provided, downloaded or compiled."""
        versions = dict(self.bases[target].provided) if target in self.bases else {}
        versions |= {canonicalize_name(p.name): p.version for p in self.select(Use.image(target), "wheel")}
        versions |= {source.name: source.version for source in self.sources_for(target)}
        return dict(sorted(versions.items()))
