"""What goes into the image."""

import re
from dataclasses import replace

from envkit.in_image.common import compat, layout
from envkit.in_image.root.finish import Finish
from envkit.in_image.root.unpack import Placement
from envkit.model.image_info import ImageInfo
from envkit.model.lock import Lock, Use
from envkit.model.lock_file import dump_lock
from envkit.model.platforms import Cpu
from envkit.model.recipe import Recipe
from envkit.plan import parts
from envkit.plan.kernel_keys import kernel_keys
from envkit.support import shipped
from envkit.support.files import sha256_json
from envkit.support.version import __version__

# SQLite, Tk and the library for embedding are half of Python's size.
_NOT_IN_MINIMAL = ("icu", "ld_impl", "libsqlite", "libstdcxx", "tk")
_MINIMAL_FILES = r"(?!lib/libpython|.*/_?(sqlite3|tkinter|idlelib|turtledemo|ensurepip)[./]).*"
_CUDA_RUNTIME = ("nvidia-cuda-runtime", "cuda-cudart_")


def check_runner() -> str:
    """The runner as one file that can be copied alone. The modules that it imports are written into it."""
    return re.sub(
        r"from \.\.common\.(\w+) import \w+\n",
        lambda found: (shipped.INSIDE / f"common/{found[1]}.py").read_text(),
        (shipped.INSIDE / "running/check_runner.py").read_text(),
    )


def _recipes(lock: Lock, target: Cpu) -> dict[str, Recipe]:
    installed = lock.python_versions(target)
    return {name: recipe for name, recipe in sorted(lock.recipes.items()) if name in installed}


def _environment(lock: Lock, target: Cpu) -> dict[str, str]:
    """Apptainer lets in each host variable that the image does not set, so some are set to nothing."""
    debs = {package.name for package in lock.select(Use.image(target), "deb")}
    env = {
        "PATH": f"{layout.VENV}/bin:{layout.CUDA_HOME}/bin:{layout.DRIVER_PROGRAMS}:{parts.SYSTEM_PATH}",
        "LD_LIBRARY_PATH": f"{layout.DRIVER_LIBRARIES.removesuffix('64')}:{layout.DRIVER_LIBRARIES}",
        "VIRTUAL_ENV": layout.VENV,
        "PYTHONPATH": "",
        "PYTHONHOME": "",
        "PYTHONNOUSERSITE": "1",
        "CUDA_HOME": layout.CUDA_HOME,
        "CUDA_PATH": layout.CUDA_HOME,
        "LANG": "C.UTF-8",
        "NVIDIA_VISIBLE_DEVICES": "all",
        "NVIDIA_DRIVER_CAPABILITIES": "compute,utility",
    }
    env |= {variable: program for variable, program in (("CC", "gcc"), ("CXX", "g++")) if program in debs}
    if base := lock.bases.get(target):
        path = env["PATH"].replace(parts.SYSTEM_PATH, base.env.get("PATH", parts.SYSTEM_PATH))
        libraries = ":".join(filter(None, (base.env.get("LD_LIBRARY_PATH"), env["LD_LIBRARY_PATH"])))
        env |= base.env | {"PATH": path, "LD_LIBRARY_PATH": libraries, "VIRTUAL_ENV": layout.VENV}
    if lock.select(Use.conda(target)):
        before_system = f"{layout.DRIVER_PROGRAMS}:"
        env["PATH"] = env["PATH"].replace(before_system, f"{before_system}{parts.CONDA_PREFIX}/bin:", 1)
    if branches := lock.stack.compat_drivers.get(target):
        env[compat.DRIVERS] = branches
    for recipe in _recipes(lock, target).values():
        env |= recipe.runtime.env
    env |= lock.stack.env
    for name, folders in lock.stack.prepend_env.items():
        # An empty entry would stand for the current folder.
        env[name] = ":".join(filter(None, (*folders, env.get(name))))
    return env


def _checks(lock: Lock, recipes: dict[str, Recipe]) -> dict[str, str]:
    """Keys of `Lock.files`, by the name that a check is reported under."""
    checks = {name: recipe.check for name, recipe in recipes.items() if recipe.check}
    for key in dict.fromkeys(lock.stack.checks):
        name = key.rpartition("/")[2].removesuffix(".py")
        while name in checks:
            name = f"stack/{name}"
        checks[name] = key
    return checks


def _project_labels(lock: Lock, target: Cpu) -> dict[str, str]:
    labels = {"envkit.project.commit": lock.commit} if lock.commit else {}
    for source in lock.sources_for(target):
        if source.archive and source.is_project and not source.is_left_out:
            labels[f"envkit.project.content.{source.name}"] = f"sha256:{source.archive.sha256}"
    return labels


def image_info(lock: Lock, target: Cpu) -> ImageInfo:
    stack, recipes, digest = lock.stack, _recipes(lock, target), lock.digest
    caches = {"CUDA_CACHE_PATH", *(name for recipe in recipes.values() for name in recipe.runtime.jit_caches)}
    return ImageInfo(
        id=sha256_json([digest, target])[:12],
        lock_digest=f"sha256:{digest}",
        description=stack.description,
        platform=target,
        python=stack.python,
        cuda=stack.cuda,
        gpus=stack.gpus,
        env=dict(sorted(_environment(lock, target).items())),
        labels={
            "org.opencontainers.image.description": stack.description,
            "org.opencontainers.image.revision": digest,
            "envkit.lock.path": layout.IMAGE_LOCK,
            "envkit.cuda": stack.cuda,
            "envkit.gpus": ",".join(stack.gpus),
            "envkit.python": stack.python,
            **stack.labels,
            "envkit.release": __version__,
            **_project_labels(lock, target),
        },
        jit_caches=tuple(sorted(caches)),
        imports=tuple(dict.fromkeys(module for recipe in recipes.values() for module in recipe.imports)),
        compiled=tuple(source.name for source in lock.sources_for(target)),
        checks={name: f"{layout.ENVKIT}/files/{key}" for name, key in _checks(lock, recipes).items()},
        allow=stack.allow,
        command=stack.command,
        entrypoint=stack.entrypoint,
        user=stack.user,
        workdir=stack.workdir or "",
        driver=stack.driver,
        trimmed=bool(stack.trim_gpu_code),
    )


def _only(part: parts.Part, pattern: str) -> parts.Part:
    return replace(part, placement=part.placement._replace(only=pattern))


def _python(lock: Lock, target: Cpu) -> list[parts.Part]:
    whole = parts.python_parts(lock, target, layout.PYTHON_PREFIX)
    if lock.stack.profile != "minimal":
        return whole
    return [
        _only(part, _MINIMAL_FILES) if part.name == "python" else part
        for part in whole
        if not part.name.startswith(_NOT_IN_MINIMAL)
    ]


def _without_omitted(wheel: parts.Part, recipe: Recipe, target: Cpu) -> parts.Part:
    """A recipe omits the beginnings of paths. The lock omits the files that another wheel provides."""
    patterns = [re.escape(start) for start in recipe.runtime.omit.get(target, ())]
    if paths := getattr(wheel.package, "omit", ()):
        patterns.append(rf"(?:[^/]+\.data/(?:purelib|platlib)/)?(?:{'|'.join(map(re.escape, paths))})$")
    return _only(wheel, f"(?!{'|'.join(patterns)}).*") if patterns else wheel


def _toolkit(lock: Lock, target: Cpu, finish: Finish) -> list[parts.Part]:
    """All of it if the image keeps its compilers. Otherwise only the library that CUDA programs load."""
    toolkit = parts.toolkit_parts(lock, target, target, lock.select(Use.image(target), "wheel"))
    if lock.keeps_compilers(target):
        parts.add_nvcc(finish, layout.NVCC)
        finish["driver_stub"] = target
        return toolkit
    if any(program.toolchain == "cuda" for program in lock.programs):
        return [_only(p, r"lib64/libcudart\.so.*") for p in toolkit if p.name.startswith(_CUDA_RUNTIME)]
    return []


def _compat(lock: Lock, target: Cpu, finish: Finish) -> list[parts.Part]:
    """They are on no search path until `compat.py` has seen the host."""
    if packages := lock.select(Use.compat(target)):
        site, code = finish["site_packages"], (shipped.INSIDE / "common/compat.py").read_text()
        finish["files"] |= {
            compat.SCRIPT: code,
            f"{site}/_envkit_compat.py": code,
            f"{site}/envkit-compat.pth": "import _envkit_compat; _envkit_compat.load()\n",
        }
    return parts.placed(packages, Placement("conda", compat.PREFIX), "toolkit")


def _wheels(lock: Lock, target: Cpu) -> list[parts.Part]:
    """Projects come last and have a layer of their own, so that an edit moves few bytes."""
    sources = [source for source in lock.sources_for(target) if not source.is_left_out]
    others = {source.name: source.version for source in sources if not source.is_project}
    projects = {source.name: source.version for source in sources if source.is_project}
    found = parts.wheel_parts(lock, lock.select(Use.image(target), "wheel"), others)
    return found + [replace(part, layer="project") for part in parts.wheel_parts(lock, (), projects)]


def _accounts(user: str) -> dict[str, str]:
    """Docker refuses a name that /etc/passwd lacks, and gives an unlisted number no home to write in."""
    name, _, group = user.partition(":")
    uid = name if name.isdigit() else "1000"
    gid = group if group.isdigit() else uid
    name, group = (it if it and not it.isdigit() else "user" for it in (name, group))
    lines = {"/etc/passwd": (name, uid, f":{gid}::/tmp:/bin/bash"), "/etc/group": (group, gid, ":")}
    return {
        path: f"{parts.DEFAULT_ETC[path]}{word}:x:{number}{rest}\n"
        for path, (word, number, rest) in lines.items()
        if not re.search(rf"(?m)^({re.escape(word)}:|[^:]*:x:{number}:)", parts.DEFAULT_ETC[path])
    }


def plan_image(lock: Lock, info: ImageInfo) -> parts.RootPlan:
    target, use = info.platform, Use.image(info.platform)
    recipes, base = _recipes(lock, target), lock.bases.get(target)
    finish = parts.common_finish(lock, base)
    if info.user and not base:
        finish["files"] |= _accounts(info.user)
    chosen = [parts.base_part(base)] if base else parts.debian_parts(lock, use)
    if not (base and base.python):
        chosen += _python(lock, target)
    if conda := lock.select(Use.conda(target)):
        chosen += parts.placed(conda, Placement("conda", parts.CONDA_PREFIX), "conda", bytecode=False)
        # Read last, so that the image's own libraries win. Packages such as torchcodec load these by name.
        finish["files"]["/etc/ld.so.conf.d/zz-conda.conf"] = f"{parts.CONDA_PREFIX}/lib\n"
    if not (base and base.nvcc):
        chosen += _toolkit(lock, target, finish)
    chosen += _compat(lock, target, finish)
    for part in _wheels(lock, target):
        chosen.append(_without_omitted(part, recipes.get(part.name, Recipe()), target))
    chosen += [parts.program_part(program) for program in lock.programs]
    # Sorted, so that a file is laid over the folder that it is in.
    added = [parts.added_file_part(file, base) for file in lock.added_files]
    chosen += sorted(added, key=lambda part: part.placement.prefix)
    for path in parts.DEFAULT_ETC.keys() & {part.placement.prefix for part in added}:
        finish["files"].pop(path, None)

    site, files = finish["site_packages"], finish["files"]
    finish["folders"] += [layout.DRIVER_LIBRARIES, layout.DRIVER_PROGRAMS, layout.CUDA_HOME]
    finish["folders"] += filter(None, [info.workdir])
    finish["links"][f"{layout.VENV}/lib64"] = "lib"
    unset = {key for key in ("entrypoint", "user", "workdir") if not getattr(info, key)}
    files[layout.IMAGE_INFO] = info.model_dump_json(indent=2, exclude=unset) + "\n"
    files[layout.IMAGE_LOCK] = dump_lock(lock)
    files[f"{layout.ENVKIT}/inside/check_runner.py"] = check_runner()
    files[f"{site}/_envkit_site.py"] = (shipped.INSIDE / "running/site_hook.py").read_text()
    keys = {variable: key.digest for variable, key in kernel_keys(lock, info).items()}
    files[f"{site}/envkit.pth"] = f"import _envkit_site; _envkit_site.start({keys!r})\n"
    for path in info.checks.values():
        files[path] = lock.files[path.removeprefix(f"{layout.ENVKIT}/files/")]
    for recipe in recipes.values():
        files |= {f"{site}/{path}": text for path, text in recipe.runtime.files.items()}
    return parts.RootPlan(tuple(chosen), finish)
