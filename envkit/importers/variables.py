"""The variables that a project sets for its programs: which of them an image should keep, and how."""

import re

from envkit.importers.draft import Draft
from envkit.importers.foreign import is_secret
from envkit.importers.known import known, matches
from envkit.importers.words import UNKNOWN, reference
from envkit.model.foreign import scrub


def take_variable(name: str, value: str, draft: Draft) -> None:
    """`value` is expanded already, as `words.expand` does it. A later value replaces an earlier one."""
    table, item = known().variables, f"variable {name}"
    is_search_path = name in table.search_paths or reference(name) in value.split(":")
    draft.env.pop(name, None)
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name) or "\0" in value:
        draft.left_out(item, "an image cannot hold that name or value.")
    elif is_secret(name) or scrub(value) != value:
        draft.left_out(item, "it looks like a secret, which would reach the image.")
    elif matches(name.upper(), table.for_installing):
        draft.left_out(item, "it concerns how packages are installed or compiled, which envkit decides.")
    elif matches(name.upper(), table.set_by_envkit):
        draft.left_out(item, "envkit sets it to suit its own images.")
    elif is_search_path:
        _take_search_path(name, value.split(":"), draft)
    elif UNKNOWN in value:
        draft.left_out(item, "its value is known only when the project runs.")
    else:
        draft.env[name] = value


def _take_search_path(name: str, entries: list[str], draft: Draft) -> None:
    folders = []
    for entry in entries:
        if entry in ("", reference(name)) or entry in known().variables.standard_folders:
            continue
        if UNKNOWN in entry:
            draft.left_out(f"{entry} in {name}", "that folder is known only when the project runs.")
        elif matches(entry.rstrip("/"), known().variables.replaced_folders):
            draft.left_out(f"{entry} in {name}", "envkit puts its own Python and CUDA on the search paths.")
        else:
            folders.append(entry)
    draft.prepend_env.pop(name, None)
    if folders:
        draft.prepend_env[name] = list(dict.fromkeys(folders))
    if reference(name) in entries and set(entries[entries.index(reference(name)) :]) & set(folders):
        draft.changed(f"variable {name}", "its folders now come before the image's own, not after them.")
