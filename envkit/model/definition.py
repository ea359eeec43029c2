"""A stack definition, as one file states it."""

import datetime
import re
from collections.abc import Iterator
from typing import Annotated, Literal, Self

from packaging.markers import Marker
from pydantic import (
    Field,
    StringConstraints,
    TypeAdapter,
    WrapValidator,
    field_validator,
    model_validator,
)

from envkit.model import cuda as cuda_table
from envkit.model.base import Described
from envkit.model.fields import (
    AnyCase,
    BuildSystem,
    DebianName,
    DriverVersion,
    GpuTarget,
    ImagePath,
    LabelName,
    MarkerText,
    PackageName,
    Platform,
    ProgramName,
    RelativePath,
    RequirementText,
    SearchFolder,
    Text,
    Url,
    User,
    VariableName,
)
from envkit.model.platforms import Cpu, marker_environment
from envkit.support.errors import InputError

FORMAT = 1

IndexName = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]*$")]


class Index(Described):
    name: IndexName
    """What `sources` and the config's `mirrors` call it."""
    url: Url
    """The address of its simple API."""
    explicit: bool = False
    """Serve only the packages that `sources` assigns to this index."""
    default: bool = False
    """Take none of the image's packages from PyPI. List such an index last."""


class Origin(Described):
    """Where source code comes from: a git repository, a URL or a local path."""

    git: Url | None = None
    """The URL of a repository."""
    rev: Text | None = None
    """A commit, tag or branch of `git`."""
    tag: Text | None = None
    """A tag of `git`."""
    branch: Text | None = None
    """A branch of `git`."""
    url: Url | None = None
    """The address of a file to download."""
    path: Text | None = None
    """A folder, source archive or wheel, relative to the definition."""
    subdirectory: RelativePath = ""
    """The folder to build, within the repository or archive."""

    @model_validator(mode="after")
    def _one_origin(self) -> Self:
        keys = [key for key in ("index", "git", "url", "path") if key in type(self).model_fields]
        if sum(getattr(self, key) is not None for key in keys) != 1:
            raise ValueError(f"give exactly one of {', '.join(keys[:-1])} and path.")
        if sum(value is not None for value in (self.rev, self.tag, self.branch)) > bool(self.git):
            raise ValueError("give at most one of rev, tag and branch, and only with git.")
        return self


class Source(Origin):
    """Where one package comes from: exactly one of `index`, `git`, `url` and `path`."""

    index: IndexName | None = None
    """The name of one of the definition's indexes."""
    marker: MarkerText | None = None
    """Where this source applies, such as "platform_machine == 'aarch64'"."""


def _one_or_several(value: object, _union: object) -> Source | tuple[Source, ...]:
    """Validating against the union would report each fault twice."""
    if isinstance(value, list | tuple):
        return TypeAdapter(tuple[Source, ...]).validate_python(value)
    return Source.model_validate(value)


class Program(Origin):
    """A make, autotools or CMake project, built in the sandbox and installed under /usr/local."""

    build: BuildSystem
    """Its build system."""
    options: tuple[Text, ...] = ()
    """Arguments for `cmake`, `configure` or `make`."""
    install: dict[RelativePath, RelativePath] = Field(default_factory=dict)
    """For a project with no install step: a pattern of built files, to their folder under /usr/local."""
    toolchain: Annotated[Literal["c", "cuda"] | None, AnyCase] = None
    """By default this is judged from the source's files."""
    needs: tuple[ProgramName, ...] = ()
    """Other programs of the definition that it is built against."""
    build_packages: tuple[DebianName, ...] = ()
    """Debian packages that it needs to build."""
    system_packages: tuple[DebianName, ...] = ()
    """Debian packages that it needs to run."""


class AptRepository(Described):
    """A signed apt repository besides Debian's."""

    name: IndexName
    """What the config's `mirrors` call it."""
    url: Url
    """Its address, as in apt's sources."""
    key: Text
    """The file with its public key, relative to the definition."""
    suite: RelativePath = ""
    """Leave it out for a flat repository, such as NVIDIA's."""
    components: tuple[RelativePath, ...] = ("main",)
    """The parts of `suite` to read."""
    platforms: tuple[Platform, ...] = ()
    """The CPUs that it serves. The default is all."""


class Definition(Described):
    """An envkit stack. Keys that uv also has mean what they mean there."""

    format: int = FORMAT
    """The version of this file format."""
    extends: Text | None = None
    """A shipped name, or the path of another definition."""
    description: Text = ""
    """Shown by `envkit list`, and a label of the image. Not inherited."""
    untested: bool = False
    """Marks the stack in `envkit list`. Not inherited."""
    python: str | None = None
    """A version such as "3.12" or "3.12.9"."""
    cuda: str | None = None
    """The toolkit, such as "13.0". By default `lock` takes the one that the packages are built for."""
    driver: DriverVersion | None = None
    """The oldest NVIDIA driver that the image must run on, such as "565"."""
    platforms: tuple[Platform, ...] = ()
    """The CPUs to lock and build for: "x86_64", "aarch64" or both."""
    gpus: tuple[GpuTarget, ...] = ()
    """Targets such as "sm_90", "sm_90a" and "sm_80+ptx", or names such as "h100"."""
    exclude_newer: str | None = None
    """Ignore Python and conda packages uploaded after this time. A date means the end of that day in UTC."""
    prerelease: Annotated[Literal["allow", "disallow", "if-necessary", "explicit"] | None, AnyCase] = None
    """When pre-releases may be locked."""
    dependencies: tuple[RequirementText, ...] = ()
    """Python requirements, such as "torch==2.11.0"."""
    override_dependencies: tuple[RequirementText, ...] = ()
    """Requirements that replace all that any package asks of these names."""
    constraint_dependencies: tuple[RequirementText, ...] = ()
    """Bounds that hold for a package if something needs it."""
    exclude_dependencies: tuple[PackageName, ...] = ()
    """Packages to leave out, whatever needs them."""
    no_binary_package: tuple[PackageName, ...] = ()
    """Packages to build from source even if a wheel exists."""
    index: tuple[Index, ...] = ()
    """Package indexes besides the default one."""
    sources: dict[PackageName, Annotated[Source | tuple[Source, ...], WrapValidator(_one_or_several)]] = (
        Field(default_factory=dict)
    )
    """Where a package comes from, if not from the default index: one source, or a list with markers."""
    patches: dict[PackageName, tuple[Text, ...]] = Field(default_factory=dict)
    """Patch files for a package that is built from source, applied with `patch -p1`."""
    debian: Annotated[Literal["bookworm", "trixie"], AnyCase] = "bookworm"
    """The release under the image: bookworm has glibc 2.36 and gcc 12, trixie glibc 2.41 and gcc 14."""
    profile: Annotated[Literal["training", "minimal"], AnyCase] = "training"
    """"minimal" leaves out gcc, git, the RDMA libraries, shell tools, and Python's SQLite and Tk."""
    system_packages: tuple[DebianName, ...] = ()
    """Debian packages to add to the image. They are unpacked, and their install scripts do not run."""
    apt_repositories: tuple[AptRepository, ...] = ()
    """More places to take `system-packages` from."""
    conda_packages: tuple[
        Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9_][\w.*<>=!~,| +-]*$")], ...
    ] = ()
    """Programs from conda-forge, such as "ffmpeg" or "ffmpeg >=7"."""
    programs: dict[ProgramName, Program] = Field(default_factory=dict)
    """make, autotools or CMake projects to build, and to install under /usr/local."""
    files: dict[ImagePath, Text] = Field(default_factory=dict)
    """A path in the image, to a file or folder beside the definition."""
    compilers: bool = False
    """Keep g++, nvcc, ninja and the headers in the image, for kernels that are compiled at run time."""
    trim_gpu_code: bool | tuple[PackageName, ...] = False
    """Remove the code for other GPUs from prebuilt libraries: all of them, or those of these packages."""
    base: Text | None = None
    """An OCI image to build on, in place of Debian and conda-forge's Python."""
    provided: tuple[PackageName, ...] = ()
    """Python packages of `base` to keep, and to compile against."""
    env: dict[VariableName, Text] = Field(default_factory=dict)
    """Variables of the image. Their values are plain text, so `$NAME` is not expanded."""
    prepend_env: dict[VariableName, tuple[SearchFolder, ...]] = Field(default_factory=dict)
    """Folders that go before the image's own value of a variable such as PATH."""
    command: tuple[Text, ...] = ()
    """What the image runs when it is given no command. After `entrypoint`, it is the default arguments."""
    entrypoint: tuple[Text, ...] = ()
    """What `apptainer run` and `docker run` put before their arguments, or else before `command`."""
    user: User = ""
    """Whom Docker and Kubernetes run the image as, such as "1000" or "1000:100". The default is root."""
    workdir: ImagePath | None = None
    """Where the image's own program starts, and under Docker and Kubernetes any. It is made if missing."""
    labels: dict[LabelName, Text] = Field(default_factory=dict)
    """Labels of the image, for registries and `apptainer inspect`."""
    checks: tuple[Text, ...] = ()
    """Python files with checks of the whole stack, relative to the definition."""
    allow: tuple[Annotated[str, AnyCase], ...] = ()
    """Causes that `lock` and `build` report as warnings instead of refusing: `cause` or `cause:package`."""
    extras: tuple[PackageName, ...] = ()
    """In a project: the extras of `[project.optional-dependencies]` to install."""
    groups: tuple[PackageName, ...] = ()
    """In a project: the groups of `[dependency-groups]` to install. The default is none."""
    environments: dict[PackageName, "Definition"] = Field(default_factory=dict)
    """More stacks in the same lock, chosen with `--environment`. Each extends this table."""

    def debian_names(self) -> set[str]:
        """The Debian packages that the definition asks for in the image."""
        return {
            *self.system_packages,
            *(name for it in self.programs.values() for name in it.system_packages),
        }

    def all_sources(self) -> Iterator[tuple[str, Source]]:
        for name, listed in self.sources.items():
            yield from ((name, source) for source in (listed if isinstance(listed, tuple) else [listed]))

    def sources_for(self, cpu: Cpu) -> dict[str, Source]:
        """The source of each package on that CPU. A package whose markers all fail comes from the index."""
        environment, found = marker_environment(cpu, self.python or "3.12"), {}
        for name, source in self.all_sources():
            try:
                applies = not source.marker or Marker(source.marker).evaluate(environment)
            except (ValueError, KeyError) as error:
                raise InputError(f"sources.{name}.marker cannot be evaluated: {error}.") from None
            if applies and name in found:
                raise InputError(
                    f"sources.{name}: two of them apply on {cpu}.",
                    remedy="Give each a marker, such as \"platform_machine == 'x86_64'\".",
                )
            if applies:
                found[name] = source
        return found

    @field_validator("environments")
    @classmethod
    def _environments(cls, value: dict[str, "Definition"]) -> dict[str, "Definition"]:
        if "default" in value:
            raise ValueError("'default' is the name of the top table. Put these keys there.")
        if any(table.environments for table in value.values()):
            raise ValueError("an environment cannot hold environments. List them side by side.")
        return value

    @field_validator("python", "cuda", mode="before")
    @classmethod
    def _quoted(cls, value: object) -> object:
        if isinstance(value, int | float):
            raise ValueError('write the version in quotes, such as "3.12": as a number, 13.10 is 13.1.')
        return value

    @field_validator("python")
    @classmethod
    def _python(cls, value: str) -> str:
        found = re.fullmatch(r"3\.(\d+)(\.\d+)?", value)
        if not found or int(found[1]) < 11:
            raise ValueError('expected a version from 3.11 on, such as "3.12" or "3.12.9".')
        return value

    @field_validator("cuda")
    @classmethod
    def _cuda(cls, value: str) -> str:
        if value not in (known := cuda_table.table().toolkits):
            raise ValueError(f"unknown CUDA version '{value}'. Use one of {', '.join(known)}.")
        return value

    @field_validator("exclude_newer", mode="before")
    @classmethod
    def _moment(cls, value: object) -> str:
        """A bare date means the end of that day in UTC, so that no time zone changes a lock."""
        text = str(value)
        try:
            moment = datetime.datetime.fromisoformat(text)
        except ValueError:
            raise ValueError('expected a date such as "2026-04-01".') from None
        if len(text) <= len("2026-04-01"):
            moment += datetime.timedelta(days=1)
        moment = moment.replace(tzinfo=moment.tzinfo or datetime.UTC).astimezone(datetime.UTC)
        return moment.strftime("%Y-%m-%dT%H:%M:%SZ")
