"""The files that a recipe copies, as entries of `[files]`."""

import os
import posixpath
from pathlib import Path

from pathspec import GitIgnoreSpec
from pydantic import TypeAdapter, ValidationError

from envkit.importers.containers.state import Container, Copy
from envkit.importers.draft import Draft
from envkit.importers.known import known, matches
from envkit.importers.words import UNKNOWN
from envkit.model.fields import ImagePath
from envkit.support.files import read_text
from envkit.support.secret_files import looks_secret

MAX_ENTRIES = 40
MAX_VISITED = 20_000
_NEVER_COPIED = (".git", "__pycache__")
"""envkit leaves these out of any folder, so they are no reason to list its other files one by one."""


class _TooLarge(Exception):
    pass


def find_sources(pattern: str, context: Path) -> list[Path]:
    """The files and folders of the context that a COPY names. Nothing outside the context counts."""
    relative = posixpath.normpath(pattern.lstrip("/") or ".")
    if UNKNOWN in pattern or relative.startswith("..") or not pattern.isprintable():
        return []
    if not set(relative) & set("*?["):
        return [context / relative] if os.path.exists(context / relative) else []
    return sorted(path for path in context.glob(relative.replace("**", "*")) if path.exists())


def find_context(file: Path, sources: set[str], draft: Draft) -> Path:
    """The folder that has most of `sources`. If several do, the one above a folder such as docker/."""
    if draft.build.context:
        return draft.build.context
    above = Path(os.path.abspath(file)).parents
    tops = [folder.parent for folder in above[:3] if matches(folder.name.lower(), known().container_folders)]
    candidates = (*tops[:1], file.parent, *above[1:3])
    context = max(candidates, key=lambda place: sum(bool(find_sources(word, place)) for word in sources))
    if sources and context != file.parent:
        draft.changed("the context", f"files are taken from {draft.relative(context)}. See --context.")
    return context


def take_copies(container: Container, context: Path) -> None:
    draft, ignored = container.draft, _dockerignore(container.recipe, context)
    for copy in container.copies:
        with draft.at(container.recipe, copy.line):
            if copy.source.is_file() and draft.has_read(copy.source):
                draft.changed(copy.source.name, "the definition takes its content, so it is not copied.")
                continue
            walk = _Walk(container, context, ignored)
            try:
                entries = walk.entries(copy)
            except (_TooLarge, OSError):
                draft.left_out(
                    f"the copy to {copy.target}", "name the parts that the image needs under [files]."
                )
                continue
            for name, reason in walk.left_out.items():
                draft.left_out(name, reason)
            for target, source in entries.items():
                _take_file(target, source, draft)


def is_image_path(path: str) -> bool:
    try:
        return UNKNOWN not in TypeAdapter(ImagePath).validate_python(path)
    except ValidationError:
        return False


def _take_file(target: str, source: Path, draft: Draft) -> None:
    if not is_image_path(target):
        draft.left_out(f"the copy to {target}", "an image cannot have a file there.")
        return
    draft.files[target] = draft.relative(source)
    if source.is_dir():
        draft.changed(
            "copied folders",
            "they are locked, so an edit makes the lock stale. "
            "For code that you work on, remove its line from [files]: `envkit run` sees the current folder.",
        )


def _dockerignore(recipe: Path, context: Path) -> GitIgnoreSpec:
    """Unlike git's, Docker's patterns all start at the top of the context."""
    paths = [recipe.with_name(f"{recipe.name}.dockerignore"), context / ".dockerignore"]
    text = next((read_text(path) for path in paths if path.is_file()), "")
    patterns = []
    for line in (line.strip() for line in text.split("\n")):
        if line and not line.startswith("#"):
            sign = "!" if line.startswith("!") else ""
            patterns.append(f"{sign}/{line.removeprefix('!').removeprefix('./').strip('/').rstrip(chr(92))}")
    return GitIgnoreSpec.from_lines(patterns)


class _Walk:
    """A folder is one entry, unless a part of it must stay out. Then its other parts are listed."""

    def __init__(self, container: Container, context: Path, ignored: GitIgnoreSpec) -> None:
        self.container, self.context, self.ignored = container, context, ignored
        self.may_be_included_again = any(pattern.include is False for pattern in ignored.patterns)
        self.left_out: dict[str, str] = {}
        self.visited = 0

    def entries(self, copy: Copy) -> dict[str, Path]:
        try:
            entries = self._visit(copy.source, copy.target)
        except RecursionError:
            raise _TooLarge from None
        if len(entries) > MAX_ENTRIES:
            raise _TooLarge
        return entries

    def _visit(self, source: Path, target: str) -> dict[str, Path]:
        self.visited += 1
        if self.visited > MAX_VISITED:
            raise _TooLarge
        name = os.path.relpath(source, self.context)
        is_ignored = name != "." and self.ignored.match_file(name)
        if is_ignored and not (source.is_dir() and self.may_be_included_again):
            return {}
        if looks_secret(source):
            self.left_out[name] = "it looks like a secret, which would reach the image."
            return {}
        if (source / "pyvenv.cfg").exists():
            self.left_out[name] = "it is a virtual environment, and the image has its own."
            return {}
        if not source.is_dir() or (source.is_symlink() and self.visited > 1):
            return {target: source}
        children = [child for child in sorted(source.iterdir()) if not matches(child.name, _NEVER_COPIED)]
        whole = {posixpath.join(target, child.name): child for child in children}
        parts = {key: value for at, child in whole.items() for key, value in self._visit(child, at).items()}
        draft = self.container.draft
        is_taken = target == "/" or draft.files.get(target, draft.relative(source)) != draft.relative(source)
        if parts == whole and not (is_ignored or is_taken):
            return {target: source}
        return {at: path for at, path in parts.items() if path.exists() and not self._may_be_the_lock(path)}

    def _may_be_the_lock(self, path: Path) -> bool:
        """A lock that was named under its own [files] would always be stale."""
        return path.suffix == ".lock" and path.parent.resolve() == self.container.draft.folder.resolve()
