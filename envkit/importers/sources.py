"""Choosing each package's source for each CPU, once the stack's CPUs are known."""

from packaging.specifiers import SpecifierSet
from packaging.tags import compatible_tags, cpython_tags

from envkit.importers.draft import Draft, Source
from envkit.importers.foreign import wheel_named
from envkit.importers.known import known
from envkit.importers.torch_indexes import toolkit_of_index
from envkit.model.platforms import Cpu


def suggest_target(draft: Draft) -> None:
    offered = [source for by_cpu in draft.offers.values() for source in by_cpu.values()]
    files = [source.get("url") or source.get("path", "") for source in offered]
    draft.target.suggest_wheels(
        (file for file in files if file.endswith(".whl")), "the wheels that the project names"
    )


def settle_sources(draft: Draft) -> None:
    cpus = draft.target.cpus
    for name, offers in draft.offers.items():
        chosen = {cpu: offers[cpu] for cpu in cpus if cpu in offers}
        chosen = {cpu: source for cpu, source in chosen.items() if _suits_python(source, draft.target.python)}
        if not chosen:
            _use_an_index(name, draft)
        elif name in known().torch.family and all("index" in source for source in chosen.values()):
            draft.sources[name] = _one_torch_index(name, chosen, draft)
        else:
            draft.sources[name] = first = next(iter(chosen.values()))
            if any(chosen.get(cpu) != first for cpu in cpus):
                draft.sources_by_cpu[name] = chosen
    for name in draft.lost - draft.sources.keys():
        draft.drop(name)
        draft.excluded.add(name)


def _suits_python(source: Source, python: str) -> bool:
    if (wheel := wheel_named(source.get("url") or source.get("path", ""))) is None:
        return True
    version = tuple(map(int, python.split(".")[:2]))
    abi = f"cp{version[0]}{version[1]}"
    accepted = (*cpython_tags(version, [abi], ["any"]), *compatible_tags(version, abi, ["any"]))
    return not {(tag.interpreter, tag.abi) for tag in accepted}.isdisjoint(
        (t.interpreter, t.abi) for t in wheel.tags
    )


def _use_an_index(name: str, draft: Draft) -> None:
    source = draft.sources.pop(name)
    if "path" in source:
        draft.lose(name, "its file is for another CPU or Python.")
        return
    if wheel := wheel_named(source.get("url", "")):
        for requirement in draft.requirements(name):
            requirement.specifier = requirement.specifier or SpecifierSet(f"=={wheel.version}")
    draft.left_out(f"the source of {name}", "it is for another CPU or Python, so an index must serve it.")


def _one_torch_index(name: str, chosen: dict[Cpu, Source], draft: Draft) -> Source:
    """A stack has one CUDA, so one build of torch serves all of its CPUs."""
    toolkits = {
        source["index"]: toolkit_of_index(draft.indexes[source["index"]][0]) for source in chosen.values()
    }
    best = max(toolkits, key=lambda index: (toolkits[index] == draft.target.cuda, toolkits[index] or ""))
    if len(toolkits) > 1 or len(chosen) < len(draft.target.cpus):
        draft.changed(f"the source of {name}", f"a stack has one CUDA, so the index {best} serves every CPU.")
    return {"index": best}


def drop_unused_indexes(draft: Draft) -> None:
    per_cpu = [source for by_cpu in draft.sources_by_cpu.values() for source in by_cpu.values()]
    used = {source.get("index") for source in (*draft.sources.values(), *per_cpu)}
    draft.indexes = {
        name: (url, explicit)
        for name, (url, explicit) in draft.indexes.items()
        if name in used or not explicit
    }
