"""What `lock` reports, and `tree`, `outdated` and `diff`, against an index on loopback."""

import re
from pathlib import Path

import pytest

from envkit import Cache, Stack
from envkit.model.config import Config
from envkit.model.lock_file import read_lock, write_lock
from envkit.support import shipped
from tests.helpers import envkit, envkit_json
from tests.helpers.index import running_index, wheel
from tests.helpers.stacks import configured, define


@pytest.fixture(scope="module")
def first_lock(tmp_path_factory):
    path = define(tmp_path_factory.mktemp("seed"))
    envkit("lock", path)
    return path.with_suffix(".lock")


@pytest.fixture
def index():
    with running_index() as running:
        running.add(wheel("app", "1", ["lib<2", "free"]), wheel("lib", "1"), wheel("free", "1", ["lib"]))
        yield running


@pytest.fixture
def env(index, tmp_path):
    return configured(tmp_path, mirrors={"pypi": index.url})


@pytest.fixture
def opened(index, warm_cache):
    cache = Cache(Config(cache_dir=warm_cache.config.cache_dir, mirrors={"pypi": index.url}))
    return lambda path: Stack.open(path, cache=cache)


@pytest.fixture
def path(first_lock, opened, tmp_path):
    (tmp_path / "stack.lock").write_bytes(first_lock.read_bytes())
    opened(path := define(tmp_path, dependencies=["app==1"])).lock()
    return path


def test_lock_says_what_changed_and_writes_only_then(path, index, env):
    lock = path.with_suffix(".lock")
    before = lock.read_bytes(), lock.stat().st_ino
    done = envkit("lock", path, env=env)
    assert (done.stdout, "Locked 3 Python packages" in done.stderr) == (f"{lock} is current.\n", True)
    index.add(wheel("free", "2"))
    result = envkit_json("lock", path, "-P", "free", "--dry-run", env=env)
    assert [(it["name"], it["old"], it["new"]) for it in result["changes"]] == [("free", "1", "2")]
    assert (lock.read_bytes(), lock.stat().st_ino) == before
    lines = envkit("lock", path, "-P", "free", env=env).stdout.splitlines()
    assert ["free", "1", "2"] in [line.split() for line in lines] and lines[-1] == f"Wrote {lock}"


def test_a_stack_reports_where_it_has_left_its_parent(path, index, env, opened):
    child = define(path.parent, "child", extends="stack.toml")
    opened(child).lock()
    assert not opened(child).drift()
    index.add(wheel("free", "2"))
    opened(path).lock(upgrade_packages=["free"])
    (drift,) = envkit_json("lock", child, "--check", env=env)["drift"]
    assert (drift["name"], drift["version"], drift["parent_version"]) == ("free", "1", "2")
    (change,) = envkit_json("diff", child, path, env=env)["changes"]
    assert (change["name"], change["new"]) == ("free", "2")


def test_tree_draws_the_requirements(path):
    assert envkit("tree", path).stdout == "app 1\n├── free 1\n│   └── lib 1\n└── lib 1\n"
    app = envkit_json("tree", path.with_suffix(".lock"))["packages"][0]
    assert (app["name"], app["version"], app["requires"]) == ("app", "1", ["free", "lib"])


def test_outdated_names_what_holds_each_package_from_the_lock_alone(path, index, env, opened):
    index.add(wheel("app", "2"), wheel("lib", "2"), wheel("free", "2"), wheel("free", "3rc1"))
    path.unlink()

    def held():
        found = opened(path.with_suffix(".lock")).outdated()
        return {it.name: (it.latest, *it.held_by) for it in found if not it.security}

    assert held() == {"app": ("2", "definition"), "free": ("2",), "lib": ("2", "app")}
    index.add(wheel("free", "3", ["lib>=2"]))
    assert held()["free"] == ("3", "lib")
    index.add(wheel("free", "4"), date="2026-09-01")
    assert held()["free"] == ("4", "exclude-newer")
    assert "app 1 requires lib<2" in envkit("outdated", path.with_suffix(".lock"), env=env).stdout


def test_a_security_update_is_named_and_then_taken_alone(path, opened, caplog):
    lock = read_lock(path.with_suffix(".lock"))
    fixed = next(it for it in lock.packages if it.origin == "debian-security" and it.name != "netbase")
    plain = next(it for it in lock.packages if it.origin == "debian" and it.name == "netbase")
    older = {
        it: it.model_copy(
            update={"version": f"{it.version}~", "sha256": it.sha256[::-1], "path": f"old/{it.path}"}
        )
        for it in (fixed, plain)
    }
    packages = tuple(older.get(it, it) for it in lock.packages)
    write_lock(lock.model_copy(update={"packages": packages}), path.with_suffix(".lock"))
    stack = opened(path)
    assert not stack.update().difference.changes
    assert f"security updates for {fixed.name}" in caplog.text
    assert [(it.name, it.latest) for it in stack.outdated() if it.security] == [(fixed.name, fixed.version)]
    changes = stack.update(security=True).difference.changes
    assert [(it.name, it.new) for it in changes] == [(fixed.name, fixed.version)]
    assert not stack.update(security=True).changed


def test_diff_leaves_out_the_recipes_of_packages_that_come_or_go():
    result = envkit_json("diff", "hello-cuda-slim", shipped.LOCKFILES / "mamba.lock")
    assert "torch" in [change["name"] for change in result["changes"]]
    assert not [it for it in result["settings"] if it["name"].startswith(("recipes.torch", "files.torch"))]


@pytest.mark.slow
def test_the_guides_commands_work(index, env, tmp_path):
    index.add(wheel("urllib3", "1"))
    envkit("lock", define(tmp_path, "mine", dependencies=["urllib3"]), env=env)
    page = (Path(__file__).parents[2] / "docs/guides/upkeep.md").read_text()
    lines = re.findall(r"(?m)^envkit (.*)", page)
    assert lines
    for line in lines:
        envkit(*line.split(), env=env, cwd=tmp_path)
