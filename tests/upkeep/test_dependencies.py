import pytest

from envkit import InputError, Stack
from envkit.model.platforms import host_cpu
from envkit.model.stack import load_stack
from tests.helpers import envkit, envkit_json
from tests.helpers.index import running_index, wheel
from tests.helpers.stacks import configured, define


@pytest.fixture
def path(tmp_path, monkeypatch):
    """A definition as Windows saves it, locked at app 1.0 and lib 1.0. The index has newer ones by now."""
    with running_index() as index:
        index.add(wheel("app", "1.0", ["lib"]), wheel("lib", "1.0"))
        config = configured(tmp_path, mirrors={"pypi": index.url})["ENVKIT_CONFIG"]
        monkeypatch.setenv("ENVKIT_CONFIG", str(config))
        path = define(tmp_path)
        text = f"\ufeff# Mine.\n{path.read_text()}dependencies = [\n  'app<3'  # why\n]\n"
        path.write_bytes(text.replace("\n", "\r\n").encode())
        path.chmod(0o664)
        Stack.open(path).lock()
        index.add(wheel("app", "2.0", ["lib"]), wheel("lib", "2.0"), wheel("tool", "1.0", ["lib", "part"]))
        index.add(wheel("part", "1.0"))
        yield path


def files(path):
    return path.read_bytes(), path.with_suffix(".lock").read_bytes(), path.stat().st_mode


def changes(difference):
    return [(change.name, change.old, change.new) for change in difference.changes]


def test_add_and_then_remove_gives_back_the_same_definition_and_lock(path):
    before = files(path)
    added = envkit_json("add", path, "tool>=1")["changes"]
    assert [(it["name"], it["old"], it["new"]) for it in added] == [
        ("part", None, "1.0"),
        ("tool", None, "1.0"),
    ]
    assert Stack.open(path).lock(check=True).python_versions(host_cpu())["lib"] == "1.0"
    assert "part" in envkit("remove", path, "Tool").stdout
    assert files(path) == before


def test_a_failure_leaves_both_files_as_they_were_and_says_why(path):
    before, stack = files(path), Stack.open(path)
    for action, words, message in [
        (stack.add, ["tool", "no-such-package"], "no-such-package"),
        (stack.add, ["tool=1"], "no requirement"),
        (stack.add, ["a @ https://me:s3cret@example.org/a.whl"], "credentials"),
        (stack.remove, ["app", "lib"], "Another package needs it"),
        (stack.remove, ["apq"], "Did you mean"),
    ]:
        with pytest.raises(InputError, match=message) as caught:
            action(words)
        assert "s3cret" not in caught.value.message
        assert files(path) == before


def test_a_bare_name_keeps_the_requirement_and_a_version_replaces_it(path):
    before, stack = files(path), Stack.open(path)
    assert (changes(stack.add(["App"])), files(path)) == ([], before)
    assert changes(stack.add(["app==2.0"])) == [("app", "1.0", "2.0")]
    assert path.read_bytes() == before[0].replace(b"'app<3'", b'"app==2.0"')


def test_a_parents_package_is_kept_by_a_bare_name_and_cannot_be_removed(path, tmp_path):
    child = define(tmp_path, "child", extends="stack.toml")
    text, stack = child.read_text(), Stack.open(child)
    with pytest.raises(InputError, match="extends") as caught:
        stack.remove(["app"])
    assert "exclude-dependencies" in caught.value.remedy
    assert ("tool", None, "1.0") in changes(stack.add(["app", "tool"]))
    assert load_stack(str(child)).definition.dependencies == ("app<3", "tool")
    stack.remove(["tool"])
    assert child.read_text() == text


def test_a_shipped_stack_is_not_changed():
    with pytest.raises(InputError, match="shipped") as caught:
        Stack.open("mamba").add(["six"])
    assert 'extends = "mamba"' in caught.value.remedy


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"exclude_dependencies": ["six"]}, "not be installed"),
        ({"override_dependencies": ["six==1"]}, "decides"),
    ],
)
def test_a_requirement_that_would_have_no_effect_is_refused(tmp_path, keys, message):
    with pytest.raises(InputError, match=message):
        Stack.open(define(tmp_path, **keys)).add(["six==2"])
