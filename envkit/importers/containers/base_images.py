"""What a base image holds, as far as its name tells."""

import re

from envkit.importers.containers.state import Container
from envkit.importers.known import known
from envkit.model.foreign import parse_requirement


def take_base_image(reference: str, container: Container, line: int) -> None:
    draft, name = container.draft, reference.lower().partition("@")[0]
    item = f"the base image {name}"
    fitting = [(entry, found) for entry in known().base_image if (found := re.search(entry.match, name))]

    def said(key: str) -> str:
        return next(filter(None, (_filled(getattr(entry, key), found) for entry, found in fitting)), "")

    if all(entry.is_any_image for entry, _ in fitting):
        draft.left_out(item, "envkit does not know what it holds. Add the packages of it that you use.")
    if said("python"):
        container.set_python(said("python"), "the base image", line)
    elif said("usual_python"):
        container.set_python(said("usual_python"), "a guess, since the base image's name does not tell", line)
    if said("cuda"):
        draft.base_cuda = (said("cuda"), "the base image")
    if texts := said("dependencies").split():
        with container.installing():
            draft.dependencies += [parse_requirement(text, item) for text in texts]
        container.from_base = list(draft.dependencies)
        draft.torch_build = (said("torch_cuda"), "the base image") if said("torch_cuda") else None
        draft.changed(item, f"envkit's own system takes its place, with {', '.join(texts)}.")
    container.folder = said("workdir") or container.folder
    container.base_date = (said("date"), line)
    for entry, _ in fitting:
        if entry.note and container.is_final:
            draft.left_out(f"part of {item}", entry.note)


def _filled(template: str, found: re.Match[str]) -> str:
    def entry(table: re.Match[str]) -> str:
        return next((it for tag, it in known().releases[table[1]].items() if re.fullmatch(tag, found[1])), "")

    return re.sub(r"\{(.+)\}", entry, found.expand(template))
