"""`add` and `remove` in a project, and beside other writers."""

import threading

import pytest

from envkit import InputError, Stack
from envkit.model.platforms import host_cpu
from envkit.upkeep import dependencies
from tests.helpers import envkit
from tests.helpers.index import wheel
from tests.helpers.projects import pyproject, replace_in, write_project
from tests.helpers.stacks import write_files


@pytest.fixture
def path(index, tmp_path):
    index.add(*(wheel(name, "1") for name in "abcd"))
    more = "optional-dependencies = { serve = [] }\n"
    more += '[dependency-groups]\nlint = []\ndev = [{ include-group = "lint" }]'
    return write_project(tmp_path, [], more, 'groups = ["dev"]\n', build="")


def test_add_changes_the_list_that_uv_would(path):
    envkit("add", "a", cwd=path.parent)
    stack = Stack.open(path)
    stack.add(["b"], group="dev")
    stack.add(["c"], extra="serve")
    for line in ('\ndependencies = ["a"]', 'dev = ["b", { include-group = "lint" }]', '{ serve = ["c"] }'):
        assert line in path.read_text()
    assert list(stack.lock(check=True).python_versions(host_cpu())) == ["a", "b"]
    with pytest.raises(InputError) as refusal:
        stack.remove(["b"])
    assert refusal.value.remedy == "Give --group dev."


def test_in_a_members_folder_it_is_the_members_list(index, tmp_path):
    index.add(wheel("a", "1"))
    more = '[tool.uv]\nworkspace.members = ["core"]\nsources.core.workspace = true'
    before = (path := write_project(tmp_path, ["core"], more, build="")).read_text()
    write_files(tmp_path, {"core/pyproject.toml": pyproject("core")})
    envkit("add", "a", cwd=tmp_path / "core")
    assert (path.read_text(), (tmp_path / "core/pyproject.toml").read_text()) == (
        before,
        pyproject("core", ["a"]),
    )
    assert Stack.open(path).why("a") == [["core", "a"]]


def test_an_add_loses_neither_another_add_nor_an_edit_that_was_saved_meanwhile(path, monkeypatch):
    resolve_all, stack = dependencies.resolve_all, Stack.open(path)
    second = threading.Thread(target=stack.add, args=(["b"],))
    meanwhile = [lambda: (replace_in(path, "lint = []", 'lint = ["c"]'), second.start())]

    def resolve_slowly(*arguments):
        while meanwhile:
            meanwhile.pop()()
        return resolve_all(*arguments)

    monkeypatch.setattr(dependencies, "resolve_all", resolve_slowly)
    stack.add(["a"])
    second.join()
    assert list(stack.lock(check=True).python_versions(host_cpu())) == ["a", "b", "c"]

    def stop():
        replace_in(path, "serve = []", 'serve = ["a"]')
        raise KeyboardInterrupt

    meanwhile.append(stop)
    with pytest.raises(KeyboardInterrupt):
        stack.add(["d"])
    assert ('serve = ["a"]' in path.read_text(), '"d"' in path.read_text()) == (True, False)
    assert sorted(it.name for it in path.parent.iterdir()) == ["envkit.lock", "pyproject.toml"]
