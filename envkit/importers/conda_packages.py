"""conda's packages, wherever they are listed. Those for Python are taken from the index instead."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from packaging.requirements import Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet

from envkit.importers.draft import Draft
from envkit.importers.known import known, matches
from envkit.model.foreign import only_where, parse_requirement, scrub
from envkit.support.errors import InputError

_SPEC = re.compile(
    r"(?:\S*::)?([\w.+-]+)\s*(?:(==?|(?=[<>!~\d*]))([^\s=]*(?:(?<=[<>!~,|])=[^\s=]*)*))?(?:[\s=]+(\S+))?"
)
_IN_BRACKETS = re.compile(r"""(\w+)\s*=\s*(?:"([^"]*)"|'([^']*)'|([^,\]]*))""")


class Spec(NamedTuple):
    name: str
    versions: str = ""
    """As pip writes them."""
    build: str = ""
    line: int = 0
    marker: str = ""
    channel: str = ""


def parse_spec(text: str, origin: object) -> Spec:
    plain, _, brackets = text.strip().lower()[:400].partition("[")
    options = {key: "".join(values) for key, *values in _IN_BRACKETS.findall(brackets)}
    compact = re.sub(r"\s*([<>=!~,|]+)\s*", r"\1", f"{plain} {options.get('version', '')}".strip())
    if not (found := _SPEC.fullmatch(compact)):
        raise InputError(
            f"{origin}: '{scrub(text)[:120]}' is no conda package.", remedy="Write it as `numpy=2.2`."
        )
    name, operator, versions, build = found.groups("")
    if versions == "*":
        versions = ""
    elif versions[:1].isdigit():
        is_exact = operator == "==" or (build and "*" not in build) or versions.count(".") >= 2
        suffix = ".*" if versions.endswith("*") or not is_exact else ""
        versions = "==" + versions.rstrip(".*") + suffix
    # conda allows `>=1.2.*`, and pip does not.
    versions = re.sub(r"([<>]=?[\d.]*\d)\.?\*", r"\1", versions)
    return Spec(name, versions, options.get("build", build), channel=plain.rpartition("::")[0])


def note_channels(channels: Iterable[str], draft: Draft) -> None:
    for channel in channels:
        if not matches(channel.lower().rstrip("/"), known().conda.channels):
            name = re.sub(r"/t/[^/]+", "", channel)
            with draft.under(channel):
                draft.left_out(f"channel {name}", "packages come from Python indexes and conda-forge alone.")


def take_packages(specs: list[Spec], path: Path, draft: Draft) -> list[Requirement]:
    """Returns the Python packages, and puts the rest in the draft."""
    table = known().conda
    _take_cuda(specs, draft)
    requirements: list[Requirement] = []
    libraries: list[Spec] = []
    assumed: list[Spec] = []
    # An export lists every library that anything needs. A file written by hand lists what is wanted.
    is_export = any(spec.name in table.only_in_exports for spec in specs)
    for spec in specs:
        with draft.at(path, spec.line):
            if spec.name in ("pip", "pytorch-cuda", "cuda-version"):
                continue
            if spec.name in table.cuda:
                draft.left_out(spec.name, "the wheels bring their CUDA. For nvcc, set `compilers = true`.")
            elif spec.channel and spec.name not in table.python and not matches(spec.channel, table.channels):
                draft.lose(spec.name, f"it comes from the channel {spec.channel.rpartition('/')[2]}.")
            elif spec.name == "python":
                _take_python(_pip_versions(spec, draft), is_export, draft)
            elif spec.name in table.debian or matches(spec.name, table.programs):
                _take_program(spec, is_export, draft)
            elif not _is_python(spec):
                libraries.append(spec)
            else:
                name = table.python.get(spec.name, spec.name)
                requirement = parse_requirement(
                    name + _pip_versions(spec, draft), f"{path}, line {spec.line}"
                )
                requirements.append(only_where(requirement, spec.marker))
                if name == spec.name:
                    assumed.append(spec)
                else:
                    draft.changed(spec.name, f"on the index it is {name}.")
    for group, note, reason in (
        (libraries, draft.left_out, "not Python packages. Add any that the image lacks to conda-packages."),
        (assumed, draft.changed, "taken from the index by the same name. Check that they match."),
    ):
        if group:
            with draft.at(path, *(spec.line for spec in group)):
                note(", ".join(sorted({spec.name for spec in group})), reason)
    return requirements


def _take_cuda(specs: list[Spec], draft: Draft) -> None:
    versions_of = {spec.name: spec.versions for spec in specs}
    for name in known().conda.cuda:
        if found := re.match(r"[=>~]=(\d+(\.\d+)?)", versions_of.get(name, "")):
            draft.base_cuda = (found[1], name)
            draft.torch_build = draft.base_cuda if name == "pytorch-cuda" else draft.torch_build
            break
    for spec in specs:
        # conda-forge writes `cuda126`, and has builds that PyTorch's own index lacks.
        if spec.name.startswith("pytorch") and (found := re.search(r"cuda(\d\d\.\d)", spec.build)):
            draft.torch_build = (found[1], "pytorch's build")


def _is_python(spec: Spec) -> bool:
    """The build string tells, where there is one. Otherwise the name must."""
    table = known().conda
    if spec.name in table.python:
        return True
    if matches(spec.name, table.native):
        return False
    return "py" in spec.build or "*" in spec.build or not spec.build


def _take_program(spec: Spec, is_export: bool, draft: Draft) -> None:
    """Debian has one version of each program, so one whose version was chosen stays conda's."""
    table = known().conda
    has_chosen_version = bool(spec.versions) and not is_export and matches(spec.name, table.programs)
    if spec.name in table.debian and not has_chosen_version:
        draft.system_packages.add(table.debian[spec.name])
        draft.changed(spec.name, f"it is Debian's {table.debian[spec.name]}, at Debian's version.")
    elif is_export and spec.versions:
        draft.conda_packages[spec.name] = ""
        draft.changed(spec.name, "it comes from conda-forge, at whichever version fits.")
    else:
        draft.conda_packages[spec.name] = re.sub(r"==([^,|]*\*)", r"\1", spec.versions)


def _pip_versions(spec: Spec, draft: Draft) -> str:
    try:
        SpecifierSet(spec.versions)
    except InvalidSpecifier:
        draft.left_out(f"the version of {spec.name}", f"pip has no form for '{spec.versions}'.")
        return ""
    return spec.versions


def _take_python(versions: str, is_export: bool, draft: Draft) -> None:
    """An export records whichever patch was installed, which conda-forge may not have for both CPUs."""
    if is_export and (found := re.fullmatch(r"==(\d+\.\d+)\.\d+", versions)):
        draft.changed(f"python{versions}", f"it is the newest patch of {found[1]}.")
        versions = f"=={found[1]}"
    # `python=3.12=*_cpython` means the series, not 3.12.0.
    is_series = re.fullmatch(r"==\d+(\.\d+)?", versions)
    draft.require_python(f"{versions}.*" if is_series else versions, "conda's python")
