"""Telling PyTorch's indexes, and mirrors of them, from the indexes of other projects."""

import re

from envkit.importers.draft import Draft
from envkit.importers.known import known, matches


def build_of(index_url: str) -> str | None:
    """`cu128`, `cpu` or `rocm6.4`, for an index that is named after one build."""
    found = re.search(r"/(cu\d{3}|cpu|xpu|rocm[\d.]+)(/simple)?$", index_url)
    return found[1] if found else None


def toolkit_of(label: str | None) -> str | None:
    found = re.fullmatch(r"cu(\d\d)(\d)", label or "")
    return f"{found[1]}.{found[2]}" if found else None


def toolkit_of_index(index_url: str) -> str | None:
    return toolkit_of(build_of(index_url))


def torch_indexes(draft: Draft) -> dict[str, str]:
    """The name and URL of each index that may serve torch. Those that have torch in their URL come first."""
    named_for_build = {name: url for name, (url, _) in draft.indexes.items() if build_of(url)}
    certain = {name: url for name, url in named_for_build.items() if "torch" in url.lower()}
    for name, url in named_for_build.items():
        is_assigned = draft.sources.get("torch", {}).get("index") == name
        if is_assigned or not (certain or _is_another_projects(url, draft)):
            certain.setdefault(name, url)
    return certain


def _is_another_projects(url: str, draft: Draft) -> bool:
    """Other projects lay out their indexes as PyTorch does, under their own name."""
    words = set(re.findall(r"[a-z]{4,}", url.lower()))
    return any(requirement.name.partition("-")[0] in words for requirement in draft.dependencies)


def serving_index(draft: Draft) -> str | None:
    """The name of the index that serves torch, if that is not the default one."""
    if "torch" in draft.sources:
        return draft.sources["torch"].get("index")
    if draft.is_torch_public:
        return None
    general = {name: url for name, url in torch_indexes(draft).items() if not draft.indexes[name][1]}
    asked_for = [name for name, url in general.items() if toolkit_of_index(url) == draft.target.cuda]
    return next(iter(asked_for or general), None)


def drop_companions(draft: Draft) -> None:
    """For when the stack gets another build of torch than the project had."""
    names = sorted({r.name for r in draft.requirements() if matches(r.name, known().torch.companions)})
    for name in names:
        draft.drop(name)
    if names:
        draft.left_out(f"the pins of {', '.join(names)}", "the new build of torch brings its own.")
