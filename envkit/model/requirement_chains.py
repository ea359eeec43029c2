"""Who needs a package: chains of names, from a requirement of the definition down to it."""

from collections.abc import Mapping, Sequence

from packaging.utils import canonicalize_name

from envkit.model.lock import Kind, Lock, Use
from envkit.model.platforms import Cpu
from envkit.support.errors import InputError
from envkit.support.wording import did_you_mean


def requirement_graph(lock: Lock, cpu: Cpu, kind: Kind = "wheel") -> dict[str, list[str]]:
    """Each package of that kind in the image, with those there that it requires."""
    uses = (Use.image(cpu), Use.conda(cpu), Use.python(cpu))
    needs = {package.name: package.requires for use in uses for package in lock.select(use, kind)}
    if kind == "wheel":
        needs |= {source.name: source.requires for source in lock.sources_for(cpu)}
        needs |= {name: () for name in lock.python_versions(cpu) if name not in needs}
    return {name: [it for it in requires if it in needs and it != name] for name, requires in needs.items()}


def chains(lock: Lock, cpu: Cpu, name: str, kind: Kind = "wheel") -> list[list[str]]:
    """The shortest chain through each package that requires `name`, and from each root. Shortest first.

    What envkit or a recipe adds by itself is a root too. In a lock of format 1, every package is one.
    """
    graph = requirement_graph(lock, cpu, kind)
    if name not in graph:
        return []
    required = {needed for needs in graph.values() for needed in needs}
    asked = [it for it in lock.stack.requested.get(kind, ()) if it in graph]
    roots = [*asked, *sorted(graph.keys() - required - {*asked})]
    found = [chain for root in roots if (chain := _routes(graph, [root]).get(name))]
    routes = _routes({**graph, name: []}, roots)
    found += [[*routes[it], name] for it in routes if it != name and name in graph[it]]
    ranked = sorted(found, key=lambda chain: (chain[0] not in asked, len(chain), chain))
    return [list(chain) for chain in dict.fromkeys(map(tuple, ranked))] or [[name]]


def require_graph(lock: Lock) -> None:
    if lock.format == 1:
        raise InputError(
            "This lock is of format 1, which does not record what requires what.",
            remedy="Run `envkit lock` on its definition. That keeps its pins.",
        )


def why(lock: Lock, cpu: Cpu, name: str) -> dict[Kind, list[list[str]]]:
    """The chains for each kind of package that has this name in the image."""
    require_graph(lock)
    spellings: dict[Kind, str] = {
        "wheel": canonicalize_name(name),
        "deb": name.lower(),
        "conda": name.lower(),
    }
    found = {kind: listed for kind, it in spellings.items() if (listed := chains(lock, cpu, it, kind))}
    if not found:
        known = [it for kind in spellings for it in requirement_graph(lock, cpu, kind)]
        only_builds = any(package.name in spellings.values() for package in lock.packages)
        hint = (
            " The lock has it only for a build or another CPU." if only_builds else did_you_mean(name, known)
        )
        raise InputError(f"The {cpu} image has no package '{name}'.{hint}")
    return found


def _routes(graph: Mapping[str, Sequence[str]], roots: Sequence[str]) -> dict[str, list[str]]:
    routes, queue = {root: [root] for root in roots}, list(roots)
    for name in queue:
        for needed in graph[name]:
            if needed not in routes:
                routes[needed] = [*routes[name], needed]
                queue.append(needed)
    return routes
