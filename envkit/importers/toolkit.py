"""The CUDA that a project names. Where it names none, `lock` takes that of the torch that it finds."""

import re

from envkit.importers.draft import Draft, Stated
from envkit.importers.foreign import pinned
from envkit.importers.known import known, matches
from envkit.importers.torch_indexes import drop_companions, serving_index, toolkit_of, toolkit_of_index
from envkit.model.cuda import table

_RUNTIMES = ("nvidia-cuda-runtime", "nvidia-cuda-runtime-cu*", "cuda-toolkit")


def settle_cuda(draft: Draft) -> None:
    target, own = draft.target, _stated_by_torch(draft)
    if target.cuda and own and own[0] != target.cuda:
        draft.changed(f"CUDA {own[0]}", f"--cuda wins, but {own[1]} still names it. Change that too.")
    stated = own or draft.torch_build or _stated_by_pins(draft) or draft.stated_cuda
    if target.cuda or not (found := stated or _hint(draft)):
        return
    cuda = table().usual_toolkit.get(found[0], found[0])
    if cuda not in table().toolkits:
        draft.left_out(f"CUDA {cuda} of {found[1]}", f"envkit has {', '.join(table().toolkits)}.")
        drop_companions(draft)
    elif not stated and _may_hold_torch_back(draft):
        draft.changed(f"CUDA {cuda} of {found[1]}", "torch brings its own, so `lock` takes torch's.")
    else:
        target.cuda, target.reasons["cuda"] = cuda, found[1]


def _may_hold_torch_back(draft: Draft) -> bool:
    telling = (r for r in draft.requirements() if r.name in ("torch", *known().torch.pinned_by))
    return any(specifier.operator[0] in "=<~" for r in telling for specifier in r.specifier)


def _stated_by_torch(draft: Draft) -> Stated | None:
    if (index := serving_index(draft)) and (cuda := toolkit_of_index(draft.indexes[index][0])):
        return cuda, "torch's index"
    labels = [draft.sources.get("torch", {}).get(key, "") for key in ("url", "path")]
    found = re.search(r"(?:\+|%2[bB])(cu\d{3})", " ".join([*labels, *map(str, draft.requirements("torch"))]))
    if found and (cuda := toolkit_of(found[1])) and cuda in table().toolkits:
        return cuda, "torch's version"
    return None


def _stated_by_pins(draft: Draft) -> Stated | None:
    for requirement in draft.requirements():
        version = pinned(requirement)
        if version and matches(requirement.name, _RUNTIMES) and draft.target.holds(requirement.marker):
            return f"{version.major}.{version.minor}", f"the pin of {requirement.name}"
    return None


def _hint(draft: Draft) -> Stated | None:
    """Another project's index, the system under the project, or names such as `cupy-cuda12x`."""
    toolkits = ((toolkit_of_index(url), name) for name, (url, _) in draft.indexes.items())
    words = " ".join(word for r in draft.dependencies for word in (r.name, *r.extras))
    majors = set(re.findall(r"\bcu(?:da)?(1[23])x?\b", words))
    by_names = (majors.pop(), "the names of packages") if len(majors) == 1 else None
    return next(((cuda, f"the index {name}") for cuda, name in toolkits if cuda), draft.base_cuda or by_names)
