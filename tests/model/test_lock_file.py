import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from envkit.model.lock_file import dump_lock, read_lock
from envkit.model.locked import current_lock
from envkit.model.recipe import Build, Recipe
from envkit.model.stack import load_stack
from envkit.resolve.recipes import Recipes
from envkit.support import shipped

LOCKS = sorted(shipped.LOCKFILES.glob("*.lock"))
TEXT = st.lists(
    st.sampled_from(["'''", '"', "\\", "\r\n", "\n", "\x7f", "'", "é", "\u2028"])
    | st.characters(codec="utf-8", min_codepoint=1)
).map("".join)


@given(value=TEXT, content=TEXT)
def test_any_text_survives_the_lock_file(tmp_path_factory, value, content):
    lock = read_lock(shipped.LOCKFILES / "hello-cuda-slim.lock")
    stack = lock.stack.model_copy(update={"env": {"A": value}})
    lock = lock.model_copy(
        update={"packages": lock.packages[:1], "stack": stack, "files": {**lock.files, "a/b.patch": content}}
    )
    path = tmp_path_factory.getbasetemp() / "text.lock"
    path.write_bytes(dump_lock(lock).encode())
    assert read_lock(path) == lock


@pytest.mark.parametrize("path", LOCKS, ids=lambda path: path.stem)
def test_a_shipped_lock_is_current_and_holds_the_shipped_recipes(path):
    stack = load_stack(path.stem)
    lock = current_lock(stack)
    recipes = Recipes(stack, lock.stack.python)
    for name, locked in lock.recipes.items():
        # These are what the shipped stacks' sources imply.
        recipes.imply(name, Recipe(build=Build(requires=locked.build.requires)))
    assert (
        recipes.embed(name for cpu in lock.stack.platforms for name in lock.python_versions(cpu))
        == lock.recipes
    )
    assert recipes.files.items() <= lock.files.items()
    assert dump_lock(lock) == path.read_text()


@pytest.mark.parametrize("path", LOCKS, ids=lambda path: path.stem)
def test_a_shipped_lock_names_no_address_but_the_definitions_own(path):
    definition = load_stack(path.stem).definition
    own = {*(index.url for index in definition.index), *(s.git or s.url for s in definition.sources.values())}
    assert set(re.findall(r"\w+://[^\"]+", path.read_text().partition("\n[recipes.")[0])) <= own


def test_a_lock_saved_on_windows_has_the_same_digest(tmp_path):
    original = shipped.LOCKFILES / "hello-cuda.lock"
    (tmp_path / "a.lock").write_bytes(b"\xef\xbb\xbf" + original.read_bytes().replace(b"\n", b"\r\n"))
    assert read_lock(tmp_path / "a.lock").digest == read_lock(original).digest
