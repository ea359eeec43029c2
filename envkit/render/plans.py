"""The built-in builder's plans, as the files that `inside.rendered` reads."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from envkit.in_image.rendered import plans as steps
from envkit.model.lock import File, Lock
from envkit.model.platforms import CPUS, Cpu
from envkit.plan import Compile, Part, Plan, RootPlan, make_plan
from envkit.plan.trimming import gpus_to_keep, require_known_packages
from envkit.support.errors import InputError

PLAN_START = '{\n  "format": '
"""How every plan file begins."""


@dataclass
class Folder:
    """One step's plans. An engine runs the step again only if this folder changes."""

    documents: dict[str, Mapping[str, Any]] = field(default_factory=dict)
    files: set[File] = field(default_factory=set)

    def file(self, file: File | None) -> steps.File | None:
        if file is None:
            return None
        self.files.add(file)
        origin = "local" if is_carried(file) else file.origin
        path = file.filename if is_carried(file) else file.path
        return steps.File(origin=origin, path=path, size=file.size, sha256=file.sha256)

    def parts(self, parts: Sequence[Part]) -> list[steps.Part]:
        return [
            steps.Part(
                name=part.name,
                file=self.file(part.package),
                placement=list(part.placement),
                bytecode=part.bytecode,
                layer=_layer(part),
            )
            for part in parts
        ]

    def root(self, root: RootPlan) -> steps.RootPlan:
        return steps.RootPlan(parts=self.parts(root.parts), finish=root.finish)

    def image(self, root: RootPlan, lock: Lock) -> steps.RootPlan:
        document = self.root(root)
        if lock.stack.trim_gpu_code:
            document["trimmed"] = True
        for part, rendered in zip(root.parts, document["parts"], strict=True):
            if gpus := gpus_to_keep(lock, part):
                rendered["trim"] = list(gpus)
        return document

    def source(self, job: Compile) -> steps.SourcePlan:
        git = job.source.git
        return steps.SourcePlan(
            name=job.name,
            archive=self.file(job.source.archive),
            git=steps.Git(url=git.url, commit=git.commit, tag=git.tag) if git else None,
            job=job.job,
            command=list(job.command),
            output=job.output,
        )


@dataclass(frozen=True)
class CompileStep:
    name: str
    toolchain: str
    """Sources whose toolchains are equal share the first one's."""
    needs: tuple[str, ...]

    @property
    def owns_toolchain(self) -> bool:
        return self.toolchain == f"toolchain-{self.name}"


@dataclass(frozen=True)
class Steps:
    plans: list[Plan]
    """For each target, on each CPU that can build it."""
    folders: dict[str, Folder]
    compiles: list[CompileStep]


def is_carried(file: File) -> bool:
    """Whether only this machine has the file, or can make it."""
    return file.origin in ("local", "git") or file.path.startswith("file:")


def _layer(part: Part) -> str:
    system, cuda, packages, stack = steps.LAYERS
    if part.layer in ("system", "python", "conda"):
        return system
    if part.layer == "toolkit" or part.name.startswith("nvidia-"):
        return cuda
    return packages if part.package and part.layer != "files" else stack


def plan_steps(lock: Lock, targets: Sequence[Cpu]) -> Steps:
    require_known_packages(lock)
    plans, tools, image = [], Folder(), Folder()
    for target in targets:
        for host in CPUS:
            try:
                plans.append(plan := make_plan(lock, target, host))
            except InputError as error:
                if host == target:
                    raise
                tools.documents[f"{target}-on-{host}"] = {"refusal": f"{error.message} {error.remedy}"}
                continue
            tools.documents[f"{target}-on-{host}"] = {"parts": tools.parts(plan.tools)}
            image.documents[target] = image.image(plan.root, lock)

    folders, compiles = {"tools": tools, "image": image}, []
    for name, needs in {job.name: job.source.needs for plan in plans for job in plan.builds}.items():
        toolchain, source = Folder(), Folder()
        for plan in plans:
            for job in (job for job in plan.builds if job.name == name):
                toolchain.documents[f"{plan.target}-on-{plan.host}"] = toolchain.root(job.root)
                source.documents[f"{plan.target}-on-{plan.host}"] = source.source(job)
        shared = next((key for key, folder in folders.items() if folder == toolchain), f"toolchain-{name}")
        folders |= {shared: toolchain, f"compile-{name}": source}
        compiles.append(CompileStep(name, shared, needs))
    return Steps(plans, folders, compiles)


def _lines(value: Any, depth: int) -> Iterator[str]:
    indent = "  " * depth
    if isinstance(value, dict):
        yield from (f"{indent}{json.dumps(key)}: {_dump(item, depth)}" for key, item in value.items())
    else:
        yield from (indent + json.dumps(item) for item in value)


def _dump(value: Any, depth: int) -> str:
    if not (value and isinstance(value, dict | list)):
        return json.dumps(value)
    start, end = "{}" if isinstance(value, dict) else "[]"
    return f"{start}\n" + ",\n".join(_lines(value, depth + 1)) + f"\n{'  ' * depth}{end}"


def dump_plan(document: Mapping[str, Any]) -> str:
    """JSON with one package a line, so that a diff reads like the lock's."""
    return _dump({"format": steps.FORMAT, **document}, 0) + "\n"
