"""Giving the stack a CUDA build of torch that can be downloaded."""

import re

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from envkit.importers.draft import Draft
from envkit.importers.foreign import pinned
from envkit.importers.known import comes_with_torch, known, matches
from envkit.importers.toolkit import settle_cuda
from envkit.importers.torch_indexes import (
    build_of,
    drop_companions,
    serving_index,
    toolkit_of,
    torch_indexes,
)
from envkit.model.cuda import table


def settle_torch(draft: Draft) -> None:
    _unmask(draft)
    _drop_other_platforms(draft)
    _drop_unusable_indexes(draft)
    _replace_container_builds(draft)
    _agree_on_one_build(draft)
    _settle_local_versions(draft)
    _add_index_of_build(draft)
    settle_cuda(draft)
    _narrow_indexes(draft)


def _unmask(draft: Draft) -> None:
    """Projects for NGC images hide torch behind a marker that is never true, because the image has it."""
    live = {override.name for override in draft.overrides if draft.target.holds(override.marker)}
    masked = {override.name for override in draft.overrides} - live
    draft.overrides = [override for override in draft.overrides if override.name in live]
    restored = set(filter(comes_with_torch, masked | draft.excluded))
    for name in sorted(masked - restored):
        draft.changed(
            name, "an override hid it, so it is in exclude-dependencies. Remove it there if you need it."
        )
    draft.excluded = (draft.excluded | masked) - restored
    for requirement in draft.dependencies:
        if comes_with_torch(requirement.name) and re.search(r'== "never"', str(requirement.marker)):
            requirement.marker = None
            restored.add(requirement.name)
    if restored:
        draft.changed(
            ", ".join(sorted(restored)), "restored: the project hid them, to use a base image's own."
        )
    if "torch" in restored and all(requirement.name != "torch" for requirement in draft.dependencies):
        draft.dependencies.append(Requirement("torch"))


def _drop_other_platforms(draft: Draft) -> None:
    """A pin of torch for another platform must not decide the stack's CUDA."""
    for requirements in (draft.dependencies, draft.constraints):
        for requirement in list(requirements):
            if requirement.name in known().torch.family and not draft.target.holds(requirement.marker):
                requirements.remove(requirement)
                draft.left_out(str(requirement), "it is for another platform.")


def _drop_unusable_indexes(draft: Draft) -> None:
    for name, url in torch_indexes(draft).items():
        if (toolkit := toolkit_of(build_of(url))) not in table().toolkits:
            if toolkit and serving_index(draft) == name:
                drop_companions(draft)
            del draft.indexes[name]
            for package in [key for key, source in draft.sources.items() if source.get("index") == name]:
                draft.drop_source(package)
            draft.left_out(f"index {url}", "envkit needs a torch for CUDA 12 or later.")


def _replace_container_builds(draft: Draft) -> None:
    """NVIDIA's containers hold builds that no index has, such as torch 2.7.0a0+HASH.nv25.3."""
    pins = [pinned(requirement) for requirement in draft.requirements("torch")]
    if "torch" in draft.sources or not any(pin and pin.pre == ("a", 0) for pin in pins):
        return
    for requirement in draft.requirements():
        name, version = requirement.name, pinned(requirement)
        if name == "torch" or name in draft.sources or matches(name, known().torch.companions):
            continue
        if matches(name, known().torch.only_in_containers):
            draft.drop(name)
            draft.left_out(name, "it came with the container. If you use it, add it from its repository.")
        elif version and (version.pre == ("a", 0) or version.is_devrelease):
            requirement.specifier = SpecifierSet()
            draft.changed(f"{name}=={version}", "only the container had that build, so any release will do.")


def _agree_on_one_build(draft: Draft) -> None:
    """A stack has one CUDA, but a project may pin torch+cu128 on one CPU and torch+cu130 on the other."""
    family = [(r, pinned(r)) for r in draft.requirements() if r.name in known().torch.family]
    labels = {pin.local for _, pin in family if pin and toolkit_of(pin.local) in table().toolkits}
    offered = {build_of(url) for url in torch_indexes(draft).values()}
    asked = "cu" + draft.target.cuda.replace(".", "")
    if labels and asked in labels | offered:
        label = asked
    elif len(labels) > 1:
        label = max(filter(None, labels))
    else:
        return
    for requirement, pin in family:
        if pin and pin.local in labels - {label}:
            requirement.specifier = SpecifierSet(f"=={pin.public}+{label}")
            draft.drop_source(requirement.name)
            draft.changed(f"{requirement.name}=={pin}", f"a stack has one CUDA, so it is the {label} build.")


def _settle_local_versions(draft: Draft) -> None:
    """The default index has no version with a `+label`."""
    of_torch = torch_indexes(draft)
    has_own_index = any(
        not explicit and name not in of_torch for name, (_, explicit) in draft.indexes.items()
    )
    for requirement in draft.requirements():
        name, version = requirement.name, pinned(requirement)
        if version is None or name in draft.sources:
            continue
        is_family = name in known().torch.family
        if not (version.local or (is_family and version.pre == ("a", 0))) or (
            has_own_index and not is_family
        ):
            continue
        if toolkit_of(version.local) in table().toolkits:
            offered = [url for url in torch_indexes(draft).values() if build_of(url) == version.local]
            if is_family or offered:
                draft.from_index(name, offered[0] if offered else f"{known().torch.index}/{version.local}")
                continue
        _use_public_release(requirement, version, draft)


def _use_public_release(requirement: Requirement, version: Version, draft: Draft) -> None:
    # An NGC image's torch calls itself 2.7.0a0+HASH.nv25.3, and leads up to 2.7.0.
    public = version.base_version if requirement.name in known().torch.family else version.public
    requirement.specifier = SpecifierSet(f"=={public}")
    draft.changed(f"{requirement.name}=={version}", f"that build is on no usable index, so it is {public}.")
    if requirement.name == "torch":
        draft.torch_build = draft.stated_cuda = None
        drop_companions(draft)


def _add_index_of_build(draft: Draft) -> None:
    """The default index has one build of each release, which need not be the one that the project had."""
    cuda, reason = draft.torch_build or ("", "")
    is_wanted = cuda in table().toolkits and draft.target.cuda in ("", cuda) and draft.requirements("torch")
    if is_wanted and "torch" not in draft.sources and not serving_index(draft):
        draft.from_index("torch", f"{known().torch.index}/cu{cuda.replace('.', '')}")
        draft.changed("torch", f"it comes from PyTorch's index for CUDA {cuda}, to match {reason}.")


def _narrow_indexes(draft: Draft) -> None:
    """torch's indexes hold old copies of common packages, which would win over the default index's."""
    index = serving_index(draft)
    if index and index in torch_indexes(draft):
        family = {r.name for r in draft.requirements() if r.name in known().torch.family}
        # uv applies a source only to a package that the definition names.
        if all(requirement.name != "torch" for requirement in draft.dependencies):
            if not family and not draft.indexes[index][1]:
                return
            draft.dependencies.append(Requirement("torch"))
        for requirement in draft.requirements():
            version = pinned(requirement)
            if version and version.local and version.local == build_of(draft.indexes[index][0]):
                family.add(requirement.name)
        for name in sorted({"torch", *family}):
            draft.sources.setdefault(name, {"index": index})
    for name, url in torch_indexes(draft).items():
        if not draft.indexes[name][1]:
            draft.indexes[name] = (url, True)
            if {"index": name} in draft.sources.values():
                draft.changed(f"index {url}", "it serves only the packages that [sources] gives it.")
            else:
                draft.left_out(f"index {url}", "torch comes from elsewhere, and no package is tied to it.")
