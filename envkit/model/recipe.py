"""A recipe: what envkit must know about one package beyond its own metadata.

It lives in `packages/NAME/recipe.toml`, with an optional `check.py` beside it. In its strings, words
in braces are filled in: see `placeholders`.
"""

import re
from collections.abc import Mapping, Sequence
from typing import Literal, Self

from pydantic import Field, model_validator

from envkit.in_image.common import layout
from envkit.model.base import Described
from envkit.model.cuda import capability
from envkit.model.fields import (
    DebianName,
    GpuTarget,
    Platform,
    RelativePath,
    Specifier,
    Text,
    Url,
    VariableName,
)
from envkit.support.files import sha256_json

FORMAT = 1

Toolchain = Literal["none", "c", "cuda"]


class Metadata(Described):
    """Replaces what the source declares, so that it can be locked unread."""

    version: str | None = None
    """The package's version."""
    requires_dist: tuple[Text, ...] | None = None
    """What it needs to run."""
    build_requires: tuple[Text, ...] | None = None
    """What it needs to build."""


class Download(Described):
    """What the build would fetch: a `url`, or a `git` repository at `rev`. The lock holds its hash."""

    url: Url | None = None
    """A file that the source's CMake files fetch."""
    git: Url | None = None
    """A repository that the build clones."""
    rev: Text = "HEAD"
    """The tag, branch or commit, as the build names it."""

    @model_validator(mode="after")
    def _one_origin(self) -> Self:
        if bool(self.url) == bool(self.git):
            raise ValueError("give exactly one of url and git.")
        if self.url and not re.fullmatch(r"https?://[^/]+(/(?!\.\.?(/|$))[^/]+)+", self.url):
            raise ValueError("expected the http or https URL of a file.")
        return self

    @property
    def name(self) -> str:
        """Of its entry in the lock."""
        words = re.findall(r"[A-Za-z0-9]+", (self.url or self.git or "").rpartition("/")[2])
        return "-".join([*words[:1], sha256_json(self.plain())[:8]])


class Build(Described):
    no_binary: bool = False
    """Build the source even if a wheel exists."""
    toolchain: Toolchain | None = None
    """By default this is judged from the source's files."""
    requires: tuple[Text, ...] = ()
    """Build requirements that the source does not declare."""
    match_runtime: tuple[Text, ...] = ()
    """Packages to build against at the image's version. torch and NVIDIA's libraries always are."""
    system_packages: tuple[DebianName, ...] = ()
    """Debian packages for the build."""
    env: dict[VariableName, Text] = Field(default_factory=dict)
    """Variables for the build."""
    config_settings: dict[Text, Text | tuple[Text, ...]] = Field(default_factory=dict)
    """For the build backend, as in uv. `cmake.define.NAME` also reaches a CMake that setup.py starts."""
    downloads: tuple[Download, ...] = ()
    """What the build would fetch. `lock` fetches it instead."""
    patches: tuple[Text, ...] = ()
    """Files beside the recipe, applied with `patch -p1`."""
    precompile: tuple[RelativePath, ...] = ()
    """Headers that nearly all of its C++ files include. They are parsed once, and put ahead of each file."""
    memory_per_job: float = Field(default=3, gt=0)
    """GiB that one compiler process needs."""

    def cmake_defines(self) -> dict[str, str]:
        defines = dict(re.findall(r"-D(\w+)(?::\w+)?=(\S*)", self.env.get("CMAKE_ARGS", "")))
        for key, value in self.config_settings.items():
            if key.startswith("cmake.define."):
                defines[key.removeprefix("cmake.define.")] = (
                    value if isinstance(value, str) else ";".join(value)
                )
        return defines


class Runtime(Described):
    requires: tuple[Text, ...] = ()
    """Python packages that the package needs and does not declare."""
    system_packages: tuple[DebianName, ...] = ()
    """Debian packages for the image."""
    nvcc: bool | None = None
    """Keep nvcc, the CUDA headers and g++ in the image. By default, if it holds uncompiled kernels."""
    env: dict[VariableName, Text] = Field(default_factory=dict)
    """Variables for the image."""
    jit_caches: tuple[VariableName, ...] = ()
    """Variables that name a cache of compiled kernels. Each gets a writable folder of the user's own."""
    compiles_with: dict[VariableName, tuple[Text, ...]] = Field(default_factory=dict)
    """For each of those, the packages besides this one and the compilers that can change its kernels.
    `*` stands for any text. A cache that is not listed is used only by the image that filled it."""
    omit: dict[Platform, tuple[RelativePath, ...]] = Field(default_factory=dict)
    """For each CPU, the beginnings of paths in the wheel to leave out."""
    files: dict[RelativePath, Text] = Field(default_factory=dict)
    """Text files to add, by their path under site-packages."""


class Rule(Described):
    """A condition on the other packages of a lock. `lock` refuses a breach, naming `cause`."""

    cause: str
    """The cause that a refusal names."""
    reason: Text
    """The explanation that a refusal gives."""
    when: Specifier = ""
    """The versions of this package that the rule is about."""
    wheel_only: bool = False
    """The rule is about the prebuilt wheel, not a build from source."""
    needs_one_of: tuple[Text, ...] = ()
    """One of these packages must be in the lock."""
    same_version: tuple[Text, ...] = ()
    """Each of these that is locked must have this package's version."""
    conflicts: tuple[Text, ...] = ()
    """Requirements that no locked package may match."""
    cuda: Specifier = ""
    """The toolkits that this package can be built with."""
    cuda_of_torch: bool = False
    """The toolkit must be the very one that torch was built with."""
    oldest_gpu: GpuTarget | None = None
    """The oldest GPU that the package works on."""


class Recipe(Described):
    format: int = FORMAT
    """The version of this file format."""
    imports: tuple[str, ...] = ()
    """Modules that must import, each a check. For a compiled package the default is its top-level modules."""
    metadata: Metadata = Metadata()
    """Replaces what the source declares."""
    build: Build = Build()
    """How the source is compiled."""
    runtime: Runtime = Runtime()
    """What the package needs in the image."""
    rules: tuple[Rule, ...] = ()
    """Conditions on the other packages of a lock."""
    check: Text = ""
    """A Python file of checks. The default is `check.py`, if there is one."""


def placeholders(python: str, cuda: str, gpus: Sequence[str]) -> dict[str, str]:
    """There are two more: `{jobs}` in build variables, and the package's `{version}` in its requirements."""
    numbers = sorted({capability(gpu) for gpu in gpus})
    dotted = (re.sub(r"sm_(\d+)(\d)", r"\1.\2", gpu).replace("+ptx", "+PTX") for gpu in gpus)
    # torch knows no family targets. The nvcc wrapper puts the `f` back.
    dotted = (target.replace("f", "") for target in dotted)
    return {
        "cuda": cuda,
        "cuda_major": cuda.partition(".")[0],
        "cuda_home": layout.CUDA_HOME,
        "site_packages": layout.site_packages(python),
        "archs": ";".join(map(str, numbers)),
        "family_archs": ";".join(dict.fromkeys(str(it if it < 100 else it // 10 * 10) for it in numbers)),
        "all_from_sm90": "TRUE" if min(numbers, default=0) >= 90 else "FALSE",
        "torch_archs": ";".join(dotted),
    }


def fill(text: str, values: Mapping[str, str]) -> str:
    return re.sub(r"\{(\w+)\}", lambda found: values.get(found[1], found[0]), text)
