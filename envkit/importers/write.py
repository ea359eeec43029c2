"""A draft as the text of a definition."""

import textwrap
from collections.abc import Iterable, Sequence

from envkit.importers.draft import Draft
from envkit.importers.notes import Note
from envkit.model.lock_file import toml_key, toml_value

_HEADINGS = {"left-out": "Not carried over:", "changed": "Changed on the way:"}
_STARTER = """\
# A version range, `name @ git+URL@COMMIT`, or a name with an entry under [sources].
# CUDA extensions are compiled against this torch, for the GPUs above.
dependencies = {dependencies}

# Debian packages.
# system-packages = ["git"]

# [sources]
# my-extension = {{ path = "../my-extension" }}

# [env]
# NCCL_DEBUG = "WARN"
"""


def note_lines(notes: Sequence[Note]) -> list[str]:
    lines = []
    for kind, heading in _HEADINGS.items():
        if chosen := [note for note in notes if note.kind == kind]:
            lines.append(heading)
        for note in chosen:
            place = f"{note.place}: " if note.place else ""
            lines += _wrapped(f"{place}{note.item}: {note.reason}")
    return lines


def _wrapped(text: str) -> list[str]:
    """A line break or a control character in the project's text would end a comment."""
    printable = "".join(character if character.isprintable() else " " for character in text)
    return textwrap.wrap(
        printable,
        104,
        initial_indent="  - ",
        subsequent_indent="    ",
        break_long_words=False,
        break_on_hyphens=False,
    )


def starter_text(draft: Draft, gpus: Sequence[str]) -> str:
    lines = ["# An envkit stack. `envkit lock` pins it, and `envkit build` makes its image.", ""]
    lines += [*_target(draft, gpus), ""]
    lines += [_STARTER.format(dependencies=toml_value(list(map(str, draft.dependencies))))]
    return "\n".join([*lines, *_sources(draft)]).rstrip() + "\n"


def imported_text(draft: Draft, gpus: Sequence[str], kind: str) -> str:
    lines = [f"# An envkit stack, made by `envkit init` from {kind}."]
    if draft.notes:
        lines += ["#", *(f"# {line}" for line in note_lines(draft.notes))]
    lines += ["", *_target(draft, gpus)]
    lines += [f"{key} = {toml_value(value)}" for key, value in sorted(draft.settings.items())]
    lines += _array("dependencies", draft.dependencies) or ["", "dependencies = []"]
    lines += _array("override-dependencies", draft.overrides)
    lines += _array("constraint-dependencies", draft.constraints)
    lines += _array("exclude-dependencies", draft.excluded)
    lines += _array("system-packages", draft.system_packages)
    lines += _array("conda-packages", (" ".join(spec).strip() for spec in draft.conda_packages.items()))
    lines += _sources(draft)
    lines += _table("[patches]", sorted(draft.patches.items()))
    lines += _table("[files]", sorted(draft.files.items()))
    lines += _table("[env]", sorted(draft.env.items()))
    lines += _table("[prepend-env]", sorted(draft.prepend_env.items()))
    return "\n".join(lines) + "\n"


def _target(draft: Draft, gpus: Sequence[str]) -> list[str]:
    target = draft.target
    values = {"python": target.python, "cuda": target.cuda, "platforms": target.platforms, "gpus": gpus}
    return [
        f"{key} = {toml_value(value)}" + (f"  # {target.reasons[key]}" if key in target.reasons else "")
        if value
        else "# Without `cuda`, `envkit lock` takes the CUDA that torch is built for."
        for key, value in values.items()
    ]


def _array(key: str, items: Iterable[object]) -> list[str]:
    rows = [f"    {toml_value(text)}," for text in sorted({str(item).replace('"', "'") for item in items})]
    return ["", f"{key} = [", *rows, "]"] if rows else []


def _sources(draft: Draft) -> list[str]:
    lines = []
    for name, (url, explicit) in draft.indexes.items():
        lines += _table("[[index]]", [("name", name), ("url", url)])
        if explicit:
            lines.append("explicit = true")
    if draft.sources:
        lines += ["", "[sources]"]
    for name, source in sorted(draft.sources.items()):
        if by_cpu := draft.sources_by_cpu.get(name):
            marked = [entry | {"marker": f"platform_machine == '{cpu}'"} for cpu, entry in by_cpu.items()]
            lines += [f"{toml_key(name)} = [", *(f"    {toml_value(entry)}," for entry in marked), "]"]
        else:
            lines.append(f"{toml_key(name)} = {toml_value(source)}")
    return lines


def _table(header: str, pairs: Sequence[tuple[str, object]]) -> list[str]:
    return ["", header, *(f"{toml_key(key)} = {toml_value(value)}" for key, value in pairs)] if pairs else []
