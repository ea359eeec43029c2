"""Adding requirements to a finished lock, as `run --with` does."""

import pytest

from envkit.model.definition import Source
from envkit.model.lock import Use
from envkit.model.lock_file import read_lock
from envkit.model.locked import Locked
from envkit.model.platforms import host_cpu
from envkit.model.requirements import Requirements
from envkit.model.stack import load_stack
from envkit.plan.compiles import plan_compiles
from envkit.resolve.additions import lock_additions
from envkit.store import kinds
from envkit.support import shipped
from envkit.support.errors import InputError
from tests.helpers import envkit
from tests.helpers.index import running_index, sdist, wheel
from tests.helpers.stacks import configured, define, write_files

CPU = host_cpu()


@pytest.fixture
def locked(resolve):
    """A whole lock, with the system packages of a shipped one."""
    system = read_lock(shipped.LOCKFILES / "hello-cuda-slim.lock")

    def locked(**keys):
        lock = resolve(**keys)
        packages = (*lock.packages, *(it for it in system.packages if it.kind != "wheel"))
        stack = lock.stack.model_copy(update={"python": system.stack.python, "profile": "minimal"})
        return lock.model_copy(update={"format": 2, "packages": packages, "stack": stack})

    return locked


@pytest.fixture
def add(index, index_cache, locked, tmp_path):
    index.add(wheel("app", "1.0", ["lib"]), wheel("lib", "1.0", ['speedups ; extra == "fast"']))
    lock = locked(dependencies=["app"])
    index.add(wheel("lib", "2.0"), wheel("speedups", "1.0"))
    index.requests.clear()
    return lambda *texts: grow(lock, texts, index_cache, tmp_path)


def grow(lock, texts, cache, folder):
    return lock_additions(Locked("stack", lock, folder / "stack.lock"), texts, CPU, cache).lock


def test_the_newest_release_that_suits_the_pins_is_added_and_no_other_version_of_a_pin_is_read(add, index):
    index.add(wheel("tool", "1.0", ["lib", "helper"]), wheel("tool", "2.0", ["lib>=2"]), wheel("helper", "3"))
    assert add("Tool").python_versions(CPU) == {"app": "1.0", "helper": "3", "lib": "1.0", "tool": "1.0"}
    assert not [request for request in index.requests if "lib-2.0" in request]


def test_what_the_lock_has_already_changes_nothing(add, index):
    assert add("lib>=1", "other ; sys_platform == 'win32'").python_versions(CPU) == {
        "app": "1.0",
        "lib": "1.0",
    }
    assert not index.requests


@pytest.mark.parametrize("text", ["lib[fast]", "tool"])
def test_an_extra_of_a_pinned_package_brings_its_requirements(add, index, text):
    index.add(wheel("tool", "1.0", ["lib[fast]"]))
    versions = add(text).python_versions(CPU)
    assert (versions["speedups"], versions["lib"]) == ("1.0", "1.0")


@pytest.mark.parametrize("text", ["lib==2.0", "tool", "lib @ https://example.org/lib-2.0-py3-none-any.whl"])
def test_moving_a_pin_is_refused_by_name(add, index, text):
    index.add(wheel("tool", "2.0", ["lib>=2"]))
    with pytest.raises(InputError, match=r"lib 1\.0") as caught:
        add(text)
    assert "envkit add" in caught.value.remedy


@pytest.mark.parametrize(
    ("text", "expected"), [("absent", "absent"), ("==1", "not a requirement"), ("kernels-cu12", "CUDA 12")]
)
def test_a_requirement_that_cannot_work_is_refused(add, index, text, expected):
    index.add(wheel("kernels-cu12", "1.0"))
    with pytest.raises(InputError, match=expected):
        add(text)


@pytest.mark.parametrize("recorded", [True, False])
def test_all_that_the_definition_says_of_packages_holds(index, index_cache, locked, tmp_path, recorded):
    index.add(wheel("ours", "99"), wheel("bounded", "1"), wheel("bounded", "2"), wheel("dated", "1"))
    index.add(wheel("tool", "1", ["ours", "bounded", "dated", "forced>=2", "unwanted"]), wheel("forced", "1"))
    index.add(wheel("dated", "2"), date="2026-06-01")
    with running_index() as site:
        site.add(wheel("ours", "1"))
        lock = locked(
            index=[{"name": "site", "url": site.url, "explicit": True}],
            sources={"ours": {"index": "site"}},
            constraint_dependencies=["bounded<2"],
            override_dependencies=["forced==1"],
            exclude_dependencies=["unwanted"],
        )
        if recorded:
            (tmp_path / "stack.toml").unlink()
        else:
            old = {"stack": lock.stack.model_copy(update={"requirements": None})}
            lock = lock.model_copy(update=old | {"definition": load_stack(f"{tmp_path}/stack.toml").digest()})
        versions = grow(lock, ["tool"], index_cache, tmp_path).python_versions(CPU)
        assert versions == dict.fromkeys(["tool", "ours", "bounded", "dated", "forced"], "1")
        for text, key in (("unwanted", "exclude-dependencies"), ("forced==2", "override-dependencies")):
            with pytest.raises(InputError, match=key):
                grow(lock, [text], index_cache, tmp_path)


def test_a_file_of_the_images_packages_is_not_installed_twice(add, index):
    index.add(wheel("fork", "1", files={"lib.py": "import os", "fork.py": "import lib"}))
    with pytest.raises(InputError, match=r"fork and lib both install lib\.py"):
        add("fork")


def test_the_images_own_wheels_need_not_be_within_reach(index, index_cache, locked, tmp_path):
    with running_index() as site:
        site.add(wheel("secret", f"1.{site.url.split(':')[2][:5].strip('/')}"))
        keys = {"index": [{"name": "site", "url": site.url, "explicit": True}]}
        lock = locked(dependencies=["secret"], sources={"secret": {"index": "site"}}, **keys)
        site.files.clear()
        index_cache.discard(index_cache.path(kinds.BLOBS) / lock.select(Use.image(CPU), "wheel")[0].sha256)
        index.add(wheel("tool", "1", ["secret"]))
        assert "tool" in grow(lock, ["tool"], index_cache, tmp_path).python_versions(CPU)


def test_a_foreign_lock_cannot_name_a_source_elsewhere_on_this_machine(index_cache, locked, tmp_path):
    write_files(tmp_path, {"private/setup.py": "setup(version='1')"})
    lock = locked()
    sources = {"tool": Source(path=str(tmp_path / "private"))}
    stack = lock.stack.model_copy(update={"requirements": Requirements(sources=sources)})
    pulled = Locked("pulled", lock.model_copy(update={"stack": stack}), tmp_path / "a/b.lock", foreign=True)
    with pytest.raises(InputError, match="so it is not read"):
        lock_additions(pulled, ["tool"], CPU, index_cache)


def test_a_local_wheel_is_added(add, tmp_path):
    name, content = wheel("mine", "0.1", ["speedups"])
    (tmp_path / name).write_bytes(content)
    assert add(f"mine @ {(tmp_path / name).as_uri()}").python_versions(CPU).keys() >= {"mine", "speedups"}


def test_an_added_source_gets_a_build_set_and_leaves_the_other_compiles_alone(index, index_cache, tmp_path):
    index.add(*(wheel(name, "1.0") for name in ("setuptools", "wheel", "packaging")))
    index.add(sdist("new", "1.0", {"setup.py": "setup(install_requires=['own'], setup_requires=['own'])"}))
    write_files(tmp_path, {"own/setup.py": "setup(version='1.0')"})
    path = define(tmp_path, dependencies=["own"], sources={"own": {"path": "own"}})
    envkit("lock", path, env=configured(tmp_path, mirrors={"pypi": index.url}))
    lock = read_lock(path.with_suffix(".lock"))
    (tmp_path / "own/setup.py").unlink()
    index.add(wheel("setuptools", "2.0"))
    grown = grow(lock, ["new"], index_cache, tmp_path)
    own, new = plan_compiles(grown, CPU, CPU)
    assert own.key == plan_compiles(lock, CPU, CPU)[0].key
    assert new.source.needs == ("own",)
    assert {it.name for it in grown.select(Use.build(CPU, "new"))} == {"setuptools", "wheel", "packaging"}
