"""What each source is compiled with, and so what its wheel depends on."""

import graphlib
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from packaging.version import Version

from envkit.in_image.common import layout
from envkit.in_image.compiling import build_wheel
from envkit.in_image.compiling.downloads import Download
from envkit.in_image.root.finish import Finish
from envkit.in_image.root.unpack import Placement
from envkit.model import cuda
from envkit.model.lock import Base, Lock, Package, Source, Use
from envkit.model.platforms import NAMES, Cpu
from envkit.model.recipe import Build, Recipe, Toolchain, placeholders
from envkit.plan import cmake, parts, revisions
from envkit.support import shipped
from envkit.support.errors import InputError
from envkit.support.files import sha256_json

_HOST_PYTHON = f"{layout.HOST_PYTHON_PREFIX}/bin/python3"
RUST_BACKENDS = {"maturin", "setuptools-rust"}
_RUST = "/opt/rust"
_CPU_BASELINE = {"x86_64": "x86-64-v3", "aarch64": "armv8.2-a+fp16+dotprod"}
"""AVX2 and FMA, as from Haswell and Zen on; and what Grace, Graviton 2, Altra and Orin share."""
_FIRST_TORCH_WITH_CXX20 = (2, 14)
_BASE_NVCC = f"{layout.ENVKIT}/bin/nvcc"
_FIRST_WITH_SEED = Version("12.9")
_UNIT_HEADER = """\
// This nvcc has no --frandom-seed. It derives symbols' names from a file's first ordinary function, if any.
#define ENVKIT_QUOTED(name) #name
#define ENVKIT_WEAK(name) __asm__(".weak " ENVKIT_QUOTED(name))
extern "C" __attribute__((visibility("hidden"))) void ENVKIT_UNIT() {}
ENVKIT_WEAK(ENVKIT_UNIT);
"""
_BINUTILS = ("ar", "as", "ld", "nm", "objcopy", "objdump", "ranlib", "readelf", "strip")


def run_module(module: str) -> tuple[str, ...]:
    """The command that runs one of envkit's modules in a compile's sandbox."""
    code = f'import sys, runpy; sys.path.append("{layout.ENVKIT}"); '
    code += f'runpy.run_module("inside.compiling.{module}", None, "__main__")'
    return (_HOST_PYTHON, "-I", "-S", "-c", code)


BUILD_COMMAND = run_module("build_wheel")
"""Run it in a compile's root, with the source and the job in `layout.BUILD`."""


class Input(NamedTuple):
    """One thing that a compile's result depends on."""

    label: str
    """One word for messages, such as a version."""
    digest: str = ""

    def __str__(self) -> str:
        return f"{self.label} {self.digest}" if self.digest else self.label


@dataclass(frozen=True)
class Compile:
    source: Source
    root: parts.RootPlan
    job: build_wheel.Job
    facts: Mapping[str, Input]
    """The inputs besides the packages in `root`."""

    command: ClassVar[tuple[str, ...]] = BUILD_COMMAND
    output: ClassVar[str] = "*.whl"
    """The pattern of the one file that `command` leaves in `/build/dist`."""

    @property
    def name(self) -> str:
        return self.source.name

    def inputs(self) -> dict[str, str]:
        """As they are recorded beside the result, and hashed for its key."""
        files = ((part, part.package) for part in self.root.parts if part.package)
        packages = {
            f"{part.name} ({_role(part, file.path)})": Input(part.version, file.sha256)
            for part, file in files
        }
        return {name: str(value) for name, value in {**self.facts, **packages}.items()}

    @property
    def cpu(self) -> str:
        return self.facts["CPU"].label

    @property
    def key(self) -> str:
        return sha256_json(self.inputs())


def _role(part: parts.Part, path: str) -> str:
    if part.placement.how == "deb":
        return f"Debian, {path.removesuffix('.deb').rpartition('_')[2]}"
    return "host" if part.placement.prefix == layout.HOST_PYTHON_PREFIX else part.placement.how


def plan_compiles(lock: Lock, target: Cpu, host: Cpu) -> tuple[Compile, ...]:
    sources = {source.name: source for source in lock.sources_for(target)}
    planned: dict[str, Compile] = {}
    try:
        for name in graphlib.TopologicalSorter({name: s.needs for name, s in sources.items()}).static_order():
            planned[name] = _plan(lock, sources[name], target, host, planned)
    except graphlib.CycleError as error:
        raise InputError(f"These sources need each other to build: {', '.join(error.args[1])}.") from None
    return tuple(planned.values())


def _plan(lock: Lock, source: Source, target: Cpu, host: Cpu, earlier: Mapping[str, Compile]) -> Compile:
    recipe = lock.recipes.get(source.name, Recipe()).build
    base = providing_base(lock, target, host)
    uses = (Use.build(target, source.name), Use.compiler(host, target), Use.build_tools(host, source.name))
    wheels = [wheel for use in uses for wheel in lock.select(use, "wheel")]
    root = toolchain_root(lock, target, host, base, uses, wheels, source.toolchain, source.needs)
    fetched, downloads = _downloads(lock, source, recipe)
    rust = _rust(lock, source, wheels, target, host)
    root = parts.RootPlan((*root.parts, *rust, *fetched), root.finish)
    env = environment(lock, source, target, host, base)
    if rust:
        env |= _cargo_variables(target, host) | {"PATH": f"{_RUST}/bin:{env['PATH']}"}
    if defines := recipe.cmake_defines():
        root.finish["files"][cmake.TOOLCHAIN_FILE] += cmake.forcing(defines)
    variables = recipe.env | ({"ENVKIT_PRECOMPILE": " ".join(recipe.precompile)} if recipe.precompile else {})
    settings = {key: it if isinstance(it, str) else list(it) for key, it in recipe.config_settings.items()}
    job = build_wheel.Job(
        subdirectory=source.subdirectory,
        patches=[lock.files[key] for key in source.patches],
        env=env | variables,
        memory_per_job=recipe.memory_per_job,
        config_settings=settings,
        downloads=downloads,
    )
    facts = common_facts(lock, source, target, host, earlier) | {
        "patches": Input(str(len(source.patches)), sha256_json(job["patches"])),
        "recipe": Input("variables", sha256_json([variables, settings] if settings else variables)),
    }
    job["env"] |= ccache_variables(root, variables)
    return Compile(source, root, job, facts)


def _downloads(lock: Lock, source: Source, recipe: Build) -> tuple[list[parts.Part], list[Download]]:
    """Each is a file in the sandbox's root, so it is fetched, bundled and rendered as packages are."""
    stated = {download.name: download for download in recipe.downloads}
    files, downloads = [], []
    for package in lock.select(Use.downloads(source.name)):
        asked = stated.get(package.name)
        path = f"{layout.ENVKIT}/downloads/{package.name}.{'file' if asked else 'crate'}"
        files += parts.placed([package], Placement("file", path), "")
        download = Download(kind="crate", file=path, sha256=package.sha256, url="", rev="")
        if asked and asked.git:
            download |= {"kind": "git", "url": asked.git, "rev": asked.rev}
        elif asked and asked.url:
            download |= {"kind": "url", "url": asked.url}
        downloads.append(download)
    return files, downloads


def _rust(lock: Lock, source: Source, wheels: Sequence[Package], target: Cpu, host: Cpu) -> list[parts.Part]:
    if not (lock.select(Use.rust(target, target)) and RUST_BACKENDS.intersection(it.name for it in wheels)):
        return []
    if not (packages := lock.select(Use.rust(host, target))):
        raise InputError(
            f"{source.name} needs Rust, and the lock has none for {target} that runs on {host}.",
            remedy=f"Build on an {target} machine.",
        )
    return parts.placed(packages, Placement("conda", _RUST), "")


def _cargo_variables(target: Cpu, host: Cpu) -> dict[str, str]:
    env = {"CARGO_NET_OFFLINE": "true", "CARGO_BUILD_JOBS": "{jobs}", "CARGO_INCREMENTAL": "0"}
    env[f"CARGO_TARGET_{target.upper()}_UNKNOWN_LINUX_GNU_LINKER"] = "gcc"
    return env | ({"CARGO_BUILD_TARGET": f"{target}-unknown-linux-gnu"} if host != target else {})


def common_facts(
    lock: Lock, source: Source, target: Cpu, host: Cpu, earlier: Mapping[str, Compile]
) -> dict[str, Input]:
    """The inputs of a wheel and of a program alike. `earlier` has the builds that the source needs."""
    origin = source.git.commit + source.git.tag if source.git else source.archive and source.archive.sha256
    return {
        "source": Input(source.version, sha256_json([origin, source.subdirectory])),
        "CPU": Input(target),
        "building CPU": Input(host),
        "GPUs": Input(",".join(lock.stack.gpus) if source.toolchain == "cuda" else "none"),
        "builder": Input(str(revisions.SANDBOX)),
        **{name: Input(earlier[name].source.version, earlier[name].key) for name in source.needs},
    }


def ccache_variables(root: parts.RootPlan, variables: Mapping[str, str]) -> dict[str, str]:
    """Tells ccache about the compilers and about system headers, which it does not see under `-MMD`.

    The headers of NVIDIA's wheels are system headers too. A compiler may read any of a recipe's `variables`.
    """
    programs = [
        part.package.sha256
        for part in root.parts
        if part.package and (part.layer in ("base", "system", "toolkit") or part.name.startswith("nvidia-"))
    ]
    return {"CCACHE_COMPILERCHECK": f"string:{sha256_json([programs, variables])}"}


def providing_base(lock: Lock, target: Cpu, host: Cpu) -> Base | None:
    """A base image's packages load only among its own libraries, so sources are compiled in it."""
    base = lock.bases.get(target)
    if base and base.provided and host != target:
        raise InputError(
            f"Compiling against the packages of {base.reference} needs an {target} machine.",
            remedy="Build there, or drop `provided` so that envkit brings its own torch.",
        )
    return base if base and base.provided else None


def toolchain_root(
    lock: Lock,
    target: Cpu,
    host: Cpu,
    base: Base | None,
    uses: Sequence[str],
    wheels: Sequence[Package],
    toolchain: Toolchain,
    needs: Sequence[str] = (),
) -> parts.RootPlan:
    """A sandbox with the Debian packages of the sets `uses`, `wheels`, and the compiled wheels `needs`."""
    if base:
        chosen = [parts.base_part(base)]
    else:
        debs = {part.package: part for use in uses for part in parts.debian_parts(lock, use)}
        # Debian keeps each CPU's libraries apart. Where both have a program, the host's comes last and stays.
        native = f"_{NAMES[host].debian}.deb"
        chosen = sorted(debs.values(), key=lambda part: bool(part.package and native in part.package.path))
        chosen += parts.emulator_parts(lock, host, target)
        chosen += parts.python_parts(lock, target, layout.PYTHON_PREFIX)
    chosen += parts.python_parts(lock, host, layout.HOST_PYTHON_PREFIX)
    versions = lock.python_versions(target)
    torch = next((it.version for it in wheels if it.name == "torch"), base and base.provided.get("torch"))
    standard = 20 if torch and Version(torch).release >= _FIRST_TORCH_WITH_CXX20 else 0

    def wrapper(program: str) -> str:
        return shlex.join([*run_module("compilers"), program, _CPU_BASELINE[target], str(standard)])

    finish = _finish(lock, target, host, base)
    files = finish["files"]
    for name, program in {"gcc": "gcc", "cc": "gcc", "g++": "g++", "c++": "g++"}.items():
        files[f"/usr/local/bin/{name}"] = parts.launcher(wrapper(_real(program, target, base)))
    if any(part.name == "git" for part in chosen):
        files["/usr/local/bin/git"] = parts.launcher(shlex.join(run_module("downloads")))
    files[cmake.TOOLCHAIN_FILE] = cmake.for_cpu(target, host)
    if toolchain == "cuda":
        files[cmake.TOOLCHAIN_FILE] += cmake.NATIVE_GPUS
        answers = (lock.stack.cuda, cuda.needed_driver(lock.stack.cuda))
        files["/usr/local/bin/nvidia-smi"] = parts.launcher(
            shlex.join([*run_module("pretend_gpu"), *answers])
        )
    if toolchain == "cuda" and base and base.nvcc:
        files[_BASE_NVCC] = parts.launcher(wrapper(f"{layout.CUDA_HOME}/bin/nvcc"))
    elif toolchain == "cuda":
        if not lock.select(Use.nvcc(host)):
            raise InputError(
                f"The lock has no CUDA {lock.stack.cuda} compiler that runs on {host}.",
                remedy=f"Build on an {target} machine.",
                cause="nvcc-not-found",
            )
        # cuobjdump is locked for images that compile at run time. No compile depends on it.
        chosen += [p for p in parts.toolkit_parts(lock, host, target, wheels) if "cuobjdump" not in p.name]
        parts.add_nvcc(finish, wrapper(layout.NVCC))
        finish["driver_stub"] = target
    chosen += parts.wheel_parts(lock, wheels, {name: versions[name] for name in needs})
    return parts.RootPlan(tuple(chosen), finish)


def _real(program: str, target: Cpu, base: Base | None) -> str:
    return f"/usr/bin/{program}" if base else f"/usr/bin/{target}-linux-gnu-{program}"


def _finish(lock: Lock, target: Cpu, host: Cpu, base: Base | None) -> Finish:
    finish = parts.common_finish(lock, base)
    files, links, site = finish["files"], finish["links"], finish["site_packages"]
    finish["folders"] += [layout.BUILD, layout.CCACHE, layout.SLOTS]
    for name, module in shipped.inside_modules("compiling").items():
        files[f"{layout.ENVKIT}/inside/{name}"] = module.read_text()
    for name in ("common/__init__.py", "common/layout.py", "common/resources.py"):
        files[f"{layout.ENVKIT}/inside/{name}"] = (shipped.INSIDE / name).read_text()
    files[f"{site}/_envkit_gpu.py"] = (shipped.INSIDE / "compiling/pretend_gpu.py").read_text()
    files[f"{site}/envkit.pth"] = "import _envkit_gpu; _envkit_gpu.start()\n"
    if Version(lock.stack.cuda) < _FIRST_WITH_SEED:
        files[layout.UNIT_HEADER] = _UNIT_HEADER
    if host != target:
        finish["emulate"] = target
        links |= {f"/usr/local/bin/{name}": _real(name, target, base) for name in _BINUTILS}
        links[f"{layout.EMULATOR}/qemu"] = parts.qemu_program(target)
        links[f"{layout.EMULATOR}/busybox"] = "/bin/busybox"
    return finish


def environment(lock: Lock, source: Source, target: Cpu, host: Cpu, base: Base | None) -> dict[str, str]:
    env = {
        "PATH": f"{layout.VENV}/bin:{layout.CUDA_HOME}/bin:{parts.SYSTEM_PATH}",
        "HOME": f"{layout.BUILD}/home",
        "USER": "envkit",
        "LANG": "C.UTF-8",
        "TZ": "UTC",
        "SOURCE_DATE_EPOCH": str(layout.SOURCE_DATE),
        "PYTHONHASHSEED": "0",
        "PYTHONUNBUFFERED": "1",
        "PYTHONDONTWRITEBYTECODE": "1",
        "SETUPTOOLS_SCM_PRETEND_VERSION": source.version,
        "CC": "gcc",
        "CXX": "g++",
        # Python's own defaults name conda's linker, and bake its prefix into the library.
        "LDSHARED": "gcc -shared",
        "LDCXXSHARED": "g++ -shared",
        "MAX_JOBS": "{jobs}",
        "CMAKE_BUILD_PARALLEL_LEVEL": "{jobs}",
        "CMAKE_TOOLCHAIN_FILE": cmake.TOOLCHAIN_FILE,
        # CMake 4 refuses a project that was written for an earlier release than this.
        "CMAKE_POLICY_VERSION_MINIMUM": "3.5",
        "CCACHE_DIR": layout.CCACHE,
        # Only the wrapper may use it. A ccache that the package starts cannot see what the wrapper changes.
        "CCACHE_DISABLE": "1",
        "CCACHE_DEPEND": "1",
        # Linking a header into another root moves its ctime, and SOURCE_DATE_EPOCH fixes the time macros.
        # ccache would take either as a reason not to remember the object.
        "CCACHE_SLOPPINESS": "include_file_ctime,time_macros",
        "CCACHE_MAXSIZE": "2G",
    }
    if source.toolchain == "cuda":
        values = placeholders(lock.stack.python, lock.stack.cuda, lock.stack.gpus)
        env |= {
            "CUDA_HOME": layout.CUDA_HOME,
            "CUDA_PATH": layout.CUDA_HOME,
            "CUDACXX": f"{layout.CUDA_HOME}/bin/nvcc",
            "CUDAARCHS": values["archs"],
            "TORCH_CUDA_ARCH_LIST": values["torch_archs"],
            "FORCE_CUDA": "1",
            "ENVKIT_CUDA": lock.stack.cuda,
            "ENVKIT_GPUS": " ".join(lock.stack.gpus),
            "ENVKIT_HOST_COMPILER": _real("g++", target, base),
        }
        if not base:
            # The sandbox has no loader cache, and a build may run a test program that links CUDA.
            env["LD_LIBRARY_PATH"] = f"{layout.CUDA_HOME}/lib64"
        elif base.nvcc:
            env |= {"CUDACXX": _BASE_NVCC, "PYTORCH_NVCC": _BASE_NVCC}
    if base:
        path = (
            f"{layout.VENV}/bin:{layout.ENVKIT}/bin:/usr/local/bin:{base.env.get('PATH', '')}:{env['PATH']}"
        )
        env = base.env | env | {"PATH": path}
    return env


def describe_changes(old: Mapping[str, str], new: Mapping[str, str]) -> list[str]:
    changes = []
    for name in {**new, **old}:
        if old.get(name) != new.get(name):
            before, after = (inputs.get(name, "none").partition(" ")[0] for inputs in (old, new))
            label = name.removesuffix(" (wheel)")
            changes.append(f"{label} changed" if before == after else f"{label} {before} → {after}")
    return changes
