"""The change that mends a failed compile: the lines of a recipe, where the failure shows them."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from envkit.in_image.compiling.downloads import LOCAL, public_url
from envkit.model.build_needs import needs
from envkit.model.lock_file import toml_value
from envkit.plan import Compile

_UNDECLARED, _DOWNLOADS = "undeclared-build-dependency", "setup-py-downloads-wheel"
_MISSING = re.compile(
    r"fatal error: (\S+): No such file|cannot open source file \"(\S+)\"|cannot find -l(\w+)|"
    r"Could NOT find (\w+)|No such file or directory: '([\w+-]+)'|([\w+-]+): (?:command )?not found"
)
_URLS = re.compile(rf"downloading '(https?://[^']+)' failed|({LOCAL}/https?/[^\s'\"]+)")
# The catalogue's remedies are for any environment, and some of their steps do not exist in a definition.
_BY_CAUSE = {
    "compiler-oom-killed": "One compiler alone ran out of memory. Build on a machine or in a job with more.",
    "missing-git-submodule": "Its archive lacks some of its files. Give `sources.{name}` its git repository.",
    "nvcc-not-found": 'Set `toolchain = "cuda"` under `[build]` in {recipe}.',
    "nvcc-too-old-for-target": "Change `cuda` or `gpus` to what this version of {name} supports.",
    "nvcc-torch-cuda-mismatch": "Set `cuda` to the version that torch was built for.",
    "unsupported-host-compiler": "`debian` chooses gcc: bookworm has 12, and trixie 14.",
    "arch-list-unset-without-gpu": "Set its variable for GPU targets under `[build.env]` in {recipe}.",
    _DOWNLOADS: "It tried to download. Set its switch for a source build under `[build.env]` in {recipe}.",
}


class Cure(NamedTuple):
    text: str
    cause: str = ""


def _recipe_lines(job: Compile, cause: str, **tables: dict[str, Sequence[object]]) -> Cure:
    lines = [f"Add this to packages/{job.name}/recipe.toml, beside the definition:"]
    for table, keys in tables.items():
        settings = [f"{key} = {toml_value(list(values))}" for key, values in keys.items() if values]
        lines += [f"[{table}]", *settings] if settings else []
    return Cure("\n".join(lines), cause)


def _for_missing(job: Compile, name: str) -> Cure | None:
    """`name` is a header, a library, a program or a CMake package."""
    cuda = job.job["env"].get("ENVKIT_CUDA")
    for library in needs().libraries:
        if cuda and library.has(name):
            wheels = [library.requirement(cuda)]
            runtime: dict[str, Sequence[object]] = {"requires": wheels if library.is_loaded(name) else []}
            return _recipe_lines(
                job, "missing-cuda-library-header", build={"requires": wheels}, runtime=runtime
            )
    for need in needs().debian:
        if need.names.fullmatch(name):
            key = "system-packages"
            return _recipe_lines(job, _UNDECLARED, build={key: need.build}, runtime={key: need.runtime})
    if name in ("cmake", "ninja", "meson", "swig"):
        return _recipe_lines(job, _UNDECLARED, build={"requires": [name]})
    return None


def find_cure(
    job: Compile, complaint: str, log: str, notes: Sequence[dict[str, Any]], causes: Sequence[str]
) -> Cure:
    """`complaint` is the log's first error, and `causes` are the catalogue's that the log shows."""
    recipe = f"packages/{job.name}/recipe.toml"
    asked = [str(text) for it in notes if it.get("kind") == "requirements" for text in it.get("missing", ())]
    module = re.search(r"No module named '(\w+)", complaint)
    if module and not asked and module[1] in needs().modules:
        asked = [needs().modules[module[1]]]
    downloads = [{"git": it.get("git"), "rev": it.get("rev")} for it in notes if it.get("kind") == "download"]
    downloads += [{"url": public_url(remote or local)} for remote, local in _URLS.findall(log)]
    downloads = [it for at, it in enumerate(downloads) if it not in downloads[:at]]
    downloads = [
        it for it in downloads if it.get("url") not in {had["url"] for had in job.job.get("downloads", ())}
    ]
    if asked or downloads:
        cause = _DOWNLOADS if downloads else _UNDECLARED
        return _recipe_lines(job, cause, build={"requires": asked, "downloads": downloads})
    if module:
        return Cure(
            f"Add the package that has {module[1]} to `requires` under `[build]` in {recipe}.", _UNDECLARED
        )
    if re.search(r"missing and no known rule|\.(c|cc|cpp|cu): No such file", complaint):
        causes = ["missing-git-submodule"]
    missing = ["".join(found) for found in _MISSING.findall(complaint)]
    if cure := next(filter(None, (_for_missing(job, name) for name in missing)), None):
        return cure
    if causes and causes[0] in _BY_CAUSE:
        return Cure(_BY_CAUSE[causes[0]].format(name=job.name, recipe=recipe), causes[0])
    if missing:
        return Cure(
            f"Add Debian's package of {missing[0]} to `system-packages` under `[build]` in {recipe}.",
            "".join(causes[:1]),
        )
    return Cure(f"A recipe, {recipe}, can add variables, requirements and patches.", "".join(causes[:1]))
