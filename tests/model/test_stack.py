import pytest

from envkit.model.stack import load_stack
from envkit.support import shipped
from envkit.support.errors import InputError
from tests.helpers import envkit, envkit_json
from tests.helpers.stacks import define, write_files


def load(path):
    return load_stack(str(path))


def test_a_child_replaces_a_pin_and_adds_to_lists_and_tables(tmp_path):
    define(
        tmp_path,
        "parent",
        dependencies=["six==1.0", "idna"],
        system_packages=["jq"],
        env={"A": "1", "B": "1"},
    )
    child = define(
        tmp_path,
        extends="parent.toml",
        dependencies=["Six==2.0"],
        system_packages=["bc"],
        env={"B": "2"},
        gpus=["A100"],
    )
    definition = load(child).definition
    assert definition.dependencies == ("idna", "six==2.0")
    assert definition.system_packages == ("bc", "jq")
    assert definition.env == {"A": "1", "B": "2"}
    assert definition.gpus == ("sm_80",)


def test_local_paths_are_relative_to_the_file_that_names_them(tmp_path):
    write_files(tmp_path, {"base/ext/setup.py": ""})
    define(tmp_path / "base", sources={"ext": {"path": "ext"}})
    assert load(define(tmp_path, extends="base/stack.toml")).definition.sources["ext"].path == "base/ext"


def test_a_shipped_source_is_named_apart_from_where_envkit_is_installed(tmp_path):
    source = load(define(tmp_path, extends="hello-cuda")).definition.sources["hello-cuda"]
    assert source.path == "envkit:packages/hello-cuda/source"


def test_a_direct_url_becomes_a_source(tmp_path):
    url = "git+ssh://git@example.org/a/b.git@v1#subdirectory=sub"
    definition = load(define(tmp_path, dependencies=[f"b[x] @ {url}"])).definition
    assert definition.dependencies == ("b[x]",)
    assert definition.sources["b"].plain() == {
        "git": "ssh://git@example.org/a/b.git",
        "rev": "v1",
        "subdirectory": "sub",
    }


@pytest.mark.parametrize(
    "save",
    [
        lambda text: "\ufeff" + text,
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\n\n# note\n"),
        lambda text: text.replace("python", "Python").replace("sm_90", "H100").replace("six", "SIX"),
        lambda text: text.replace('"2026-04-01"', "2026-04-01").replace("exclude-newer", "exclude_newer"),
    ],
)
def test_the_way_a_file_is_saved_does_not_change_its_digest(tmp_path, save):
    path = define(tmp_path, dependencies=["six"])
    clean = load(path).digest()
    path.write_bytes(save(path.read_text()).encode())
    assert load(path).digest() == clean


@pytest.mark.parametrize(
    "edited", ["ext/a.cu", "fix.patch", "packages/ext/recipe.toml", "packages/ext/check.py"]
)
def test_the_digest_follows_local_sources_patches_and_recipes(tmp_path, edited):
    write_files(
        tmp_path,
        dict.fromkeys(["ext/a.cu", "fix.patch", "packages/ext/recipe.toml", "packages/ext/check.py"], ""),
    )
    path = define(tmp_path, sources={"ext": {"path": "ext"}}, patches={"ext": ["fix.patch"]})
    before = load(path).digest()
    (tmp_path / edited).write_text('imports = ["ext"]\n')
    assert load(path).digest() != before


def test_the_digest_ignores_what_git_ignores(tmp_path):
    write_files(tmp_path, {"ext/a.cu": "", "ext/.gitignore": "*.o\n"})
    path = define(tmp_path, sources={"ext": {"path": "ext"}})
    before = load(path).digest()
    write_files(tmp_path, {"ext/sub/a.o": "", "ext/.git/HEAD": "", "ext/build/x": ""})
    assert load(path).digest() == before


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({"dependancies": []}, "unknown key 'dependancies'. Did you mean 'dependencies'?"),
        ({"gpus": ["h101"]}, "gpus.0: Unknown GPU 'h101'. Did you mean 'h100'?"),
        ({"platforms": ["riscv"]}, "platforms.0: Unknown platform 'riscv'"),
        ({"python": 3.12}, "python: write the version in quotes"),
        ({"cuda": "9.9"}, "cuda: unknown CUDA version"),
        ({"gpus": []}, "gpus: this key is required"),
        ({"dependencies": ["a=1"]}, "dependencies.0:"),
        ({"env": {"A B": "c"}}, "env.A B"),
        ({"extends": "stack.toml"}, "extends: a cycle: stack.toml -> stack.toml"),
        ({"extends": "hello-cda"}, "Did you mean 'hello-cuda'?"),
        ({"format": 2, "novelty": 1}, "format: 2 is newer"),
        ({"sources": {"a": {"index": "b"}}}, "sources.a.index: no index is named 'b'"),
        ({"sources": {"a": {"path": "absent"}}}, "sources.a.path:"),
        ({"index": [{"name": "a", "url": "https://me:secret@example.org"}]}, "holds credentials"),
    ],
)
def test_a_bad_definition_is_refused_with_its_file_and_key(tmp_path, keys, expected):
    with pytest.raises(InputError) as refusal:
        load(path := define(tmp_path, **keys))
    assert str(path) in refusal.value.message and expected in refusal.value.message
    assert "secret" not in refusal.value.message


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (b"python = ", "not valid TOML"),
        ('python = "3.12"  # é'.encode("latin-1"), "not UTF-8"),
        (b"#" * (1 << 20) + b"\n", "larger than the limit"),
        (b"a = " + b"[" * 5000 + b"]" * 5000, "nests deeper"),
        (b"a." * 100_000 + b"a = 1", "nests deeper"),
    ],
    ids=["broken", "latin-1", "large", "deep", "dotted"],
)
def test_an_unreadable_file_gives_status_2_and_a_json_error(tmp_path, content, expected):
    (tmp_path / "stack.toml").write_bytes(content)
    assert expected in envkit_json("lock", tmp_path / "stack.toml", status=2)["error"]["message"]
    assert not (tmp_path / "stack.lock").exists()


def test_list_agrees_with_the_merged_definitions():
    stacks = {stack["name"]: stack for stack in envkit_json("list")["stacks"]}
    assert {"hello-cuda", "mamba", "gh200", "h100", "h100-cu128", "gh200-cu129"} <= stacks.keys()
    for name in shipped.stack_names():
        stack = load_stack(name)
        assert sorted(stacks[name]["platforms"]) == list(stack.definition.platforms)
        assert stacks[name]["locked"] == stack.lock_path.exists()
    assert "untested" in next(
        line for line in envkit("list").stdout.splitlines() if line.startswith("gh200-cu129")
    )


@pytest.mark.parametrize(
    "url", ["https://me:hunter2/x@example.org/simple", "https://me:[hunter2]@example.org"]
)
def test_a_malformed_url_is_refused_without_showing_its_password(tmp_path, url):
    with pytest.raises(InputError, match="index") as refusal:
        load_stack(str(define(tmp_path, index=[{"name": "own", "url": url}])))
    assert "hunter2" not in refusal.value.message
