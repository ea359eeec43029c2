"""Recipes as a lock holds them: placeholders filled in, and their files copied beside them."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from envkit.model.recipe import Recipe, fill, placeholders
from envkit.model.stack import LoadedStack, local_path, read_recipe
from envkit.support.files import read_text


class Recipes:
    def __init__(self, stack: LoadedStack, python: str) -> None:
        definition = stack.definition
        assert definition.cuda
        self._stack = stack
        self._paths = stack.recipe_files()
        self._values = placeholders(python, definition.cuda, definition.gpus)
        self._parsed: dict[str, Recipe] = {}
        self._implied: dict[str, Recipe] = {}
        self.without_wheel: set[str] = set()
        """Packages whose wheel turned out to lack its kernels."""
        self.files: dict[str, str] = {}
        """The texts that `embed` and `copy` were asked for."""

    def get(self, name: str) -> Recipe:
        """The stated recipe, over what the package's files imply."""
        return self._implied.get(name) or self.stated(name)

    def imply(self, name: str, implied: Recipe) -> None:
        if implied.plain():
            self._implied[name] = Recipe.model_validate(_joined(implied.plain(), self.get(name).plain()))

    def builds_source(self, name: str) -> bool:
        """Whether the package's wheels are passed over."""
        definition = self._stack.definition
        is_asked = definition.patches.get(name) or name in definition.no_binary_package
        return bool(is_asked) or name in self.without_wheel or self.get(name).build.no_binary

    def stated(self, name: str) -> Recipe:
        """An empty recipe for a package that has none."""
        if name not in self._parsed:
            path = self._paths.get(name)
            self._parsed[name] = (
                Recipe.parse(self._filled(read_recipe(path).plain()), path) if path else Recipe()
            )
        return self._parsed[name]

    def _filled(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: self._filled(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self._filled(item) for item in value]
        return fill(value, self._values) if isinstance(value, str) else value

    def embed(self, names: Iterable[str]) -> dict[str, Recipe]:
        embedded = {}
        for name in sorted({*self._paths, *self._implied}.intersection(names)):
            recipe, folder = self.get(name), self._paths.get(name, Path()).parent
            patches = tuple(self._keep(name, folder / patch) for patch in recipe.build.patches)
            embedded[name] = recipe.model_copy(
                update={
                    "check": recipe.check and self._keep(name, folder / recipe.check),
                    "build": recipe.build.model_copy(update={"patches": patches}),
                }
            )
        return embedded

    def copy(self, owner: str, portable_paths: Iterable[str]) -> tuple[str, ...]:
        """Keeps files that the definition names, and gives their keys."""
        return tuple(self._keep(owner, local_path(path, self._stack.lock_path)) for path in portable_paths)

    def _keep(self, owner: str, path: Path) -> str:
        text, key = read_text(path), f"{owner}/{path.name}"
        while self.files.setdefault(key, text) != text:
            key = key.replace("/", "/_", 1)
        return key


def _joined(lower: Any, upper: Any) -> Any:
    """Tables and lists add up. Of other values, `upper` wins."""
    if isinstance(lower, dict):
        return lower | {key: _joined(lower.get(key), value) for key, value in upper.items()}
    if isinstance(lower, list) and isinstance(upper, list):
        return [*upper, *(item for item in lower if item not in upper)]
    return upper
