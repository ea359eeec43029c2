"""`envkit lock`, against an index on loopback that stands in for the default one."""

import asyncio
import os
import types

import pytest

from envkit import Stack
from envkit.model.lock import FORMAT, Use
from envkit.model.lock_file import read_lock
from envkit.model.platforms import host_cpu
from envkit.net import http
from envkit.net.addresses import Addresses
from envkit.resolve.debian import verified_release
from envkit.support.errors import FetchError
from tests.helpers import envkit, envkit_json
from tests.helpers.index import running_index, sdist, wheel
from tests.helpers.stacks import configured, define, write_files

BUILD_TOOLS = [wheel(name, "1.0") for name in ("setuptools", "wheel", "packaging")]


@pytest.fixture
def env(index, tmp_path):
    return configured(tmp_path, mirrors={"pypi": index.url})


def versions(result):
    return {package["name"]: package["version"] for package in result["packages"]}


def test_relocking_keeps_pins_and_upgrade_package_moves_one(index, env, tmp_path):
    index.add(wheel("app", "1.0", ["lib"]), wheel("lib", "1.0"))
    path = define(tmp_path, dependencies=["app"])
    envkit("lock", path, env=env)
    first = path.with_suffix(".lock").read_text()
    assert "127.0.0.1" not in first
    index.add(wheel("app", "2.0", ["lib"]), wheel("lib", "2.0"))
    index.add(wheel("lib", "3.0"), date="2026-04-02")
    envkit("lock", path, env=env)
    assert path.with_suffix(".lock").read_text() == first
    assert versions(envkit_json("lock", path, "--upgrade-package", "lib", env=env)) == {
        "app": "1.0",
        "lib": "2.0",
    }
    assert len(set(path.with_suffix(".lock").read_text().splitlines()) - set(first.splitlines())) == 1


def test_a_stale_or_newer_lock_is_refused_with_no_network(tmp_path):
    path, env = (
        define(tmp_path),
        configured(tmp_path, mirrors=dict.fromkeys(["pypi", "debian", "conda-forge"], "file:///absent")),
    )
    assert envkit_json("lock", path, "--check", env=env, status=2)["error"]["cause"] == "stale-lock"
    envkit("lock", path)
    envkit("lock", path, "--check", env=env)
    define(tmp_path, env={"A": "1"})
    for command in (["lock", "--check"], ["build"]):
        assert envkit_json(*command, path, env=env, status=2)["error"]["cause"] == "stale-lock"
    lock = path.with_suffix(".lock")
    lock.write_text(lock.read_text().replace(f"format = {FORMAT}", "format = 99"))
    assert "Upgrade envkit" in envkit("build", path, status=2).stderr


def test_each_cpu_gets_its_own_wheel_and_no_package_code_runs(index, env, tmp_path):
    setup = f"open({str(tmp_path / 'ran')!r}, 'w')\nsetup(install_requires=['native'])\n"
    index.add(*BUILD_TOOLS, sdist("old-style", "1.0", {"setup.py": setup}))
    index.add(
        *(wheel("native", "1.0", tag=f"cp312-cp312-manylinux_2_28_{cpu}") for cpu in ("x86_64", "aarch64"))
    )
    path = define(tmp_path, platforms=["x86_64", "aarch64"], dependencies=["old-style"])
    envkit("lock", path, env=env)
    lock = read_lock(path.with_suffix(".lock"))
    assert not (tmp_path / "ran").exists()
    for cpu in lock.stack.platforms:
        assert [p.path for p in lock.select(Use.image(cpu), "wheel")] == [
            f"native-1.0-cp312-cp312-manylinux_2_28_{cpu}.whl"
        ]
        assert {p.name for p in lock.select(Use.build(cpu, "old-style"))} == {
            "setuptools",
            "wheel",
            "packaging",
        }


def test_a_build_gets_the_programs_that_its_backend_would_ask_for(index, env, tmp_path):
    project = '[build-system]\nrequires = ["scikit_build_core>=1"]\n[project]\nversion = "1.0"\n'
    index.add(*BUILD_TOOLS, *(wheel(name, "1.0") for name in ("scikit-build-core", "cmake", "ninja")))
    write_files(tmp_path, {"native/pyproject.toml": project})
    path = define(tmp_path, dependencies=["native"], sources={"native": {"path": "native"}})
    envkit("lock", path, env=env)
    tools = read_lock(path.with_suffix(".lock")).select(Use.build_tools(host_cpu(), "native"), "wheel")
    assert [package.name for package in tools] == ["cmake", "ninja"]


def test_an_explicit_index_serves_only_its_packages_and_its_password_stays_out(index, env, tmp_path):
    index.add(wheel("app", "1.0", ["core", "lib"]), wheel("core", "9.0"), wheel("lib", "1.0"))
    with running_index("me:secret") as second:
        second.add(wheel("core", "2.0+cu129"), wheel("lib", "9.0"))
        indexes = [{"name": "site", "url": second.url, "explicit": True}]
        path = define(
            tmp_path, cuda="12.9", dependencies=["app"], index=indexes, sources={"core": {"index": "site"}}
        )
        assert "401" in envkit("lock", path, env=env, status=1).stderr
        login = {"UV_INDEX_SITE_USERNAME": "me", "UV_INDEX_SITE_PASSWORD": "secret"}
        assert versions(envkit_json("lock", path, env=env | login)) == {
            "app": "1.0",
            "core": "2.0+cu129",
            "lib": "1.0",
        }
    assert not any("lib" in request for request in second.requests)
    assert "secret" not in path.with_suffix(".lock").read_text()


def test_a_definition_with_no_cuda_gets_the_one_that_its_torch_is_built_for(index, env, tmp_path):
    index.add(wheel("numpy", "2"), wheel("torch", "2.6.0", files={"torch/version.py": "cuda = '12.4'\n"}))
    path = define(tmp_path, dependencies=["torch"])
    path.write_text(path.read_text().replace('cuda = "13.0"', ""))
    assert "CUDA 12.4" in envkit("lock", path, env=env).stderr
    assert read_lock(path.with_suffix(".lock")).stack.cuda == "12.4"
    envkit("lock", path, "--check", env=env)


def test_the_api_locks_inside_a_running_event_loop_and_leaves_the_environment_alone(tmp_path, monkeypatch):
    async def lock():
        return Stack.open(define(tmp_path)).lock()

    monkeypatch.setattr(os, "environ", types.MappingProxyType(os.environ))
    try:
        assert asyncio.run(lock()).stack.python.startswith("3.12.")
    finally:
        monkeypatch.undo()


@pytest.mark.parametrize(
    ("keys", "cause", "expected"),
    [
        ({"dependencies": ["absent"]}, "bad-input", "absent"),
        ({"dependencies": ["app", "lib==2.0"]}, "bad-input", "lib==2.0"),
        ({"dependencies": ["other-cpu"]}, "no-wheel-for-platform", "other-cpu"),
        ({"dependencies": ["new-libc"]}, "glibc-too-old", "manylinux_2_39"),
        ({"system_packages": ["libibverbs11"]}, "bad-input", "Did you mean 'libibverbs1'?"),
        ({"python": "3.99"}, "bad-input", "no Python 3.99"),
    ],
)
def test_an_impossible_stack_is_refused_and_leaves_no_lock(index, env, tmp_path, keys, cause, expected):
    index.add(wheel("app", "1.0", ["lib<2"]), wheel("lib", "1.0"), wheel("lib", "2.0"))
    index.add(wheel("other-cpu", "1.0", tag="py3-none-manylinux_2_28_ppc64le"))
    index.add(wheel("new-libc", "1.0", tag=f"py3-none-manylinux_2_39_{host_cpu()}"))
    error = envkit_json("lock", path := define(tmp_path, **keys), env=env, status=2)["error"]
    assert error["cause"] == cause and expected in error["message"] and str(path) in error["message"]
    assert not list(tmp_path.glob("*.lock*"))


def test_a_debian_release_file_must_be_signed_and_of_the_suite(warm_cache):
    signed = http.get(
        Addresses(warm_cache.config, {}, "").bases("debian")[0] + "/dists/bookworm/InRelease"
    ).content
    assert verified_release(signed, "bookworm")["Origin"] == "Debian"
    with pytest.raises(FetchError, match="signature"):
        verified_release(signed.replace(b"Label: Debian", b"Label: Debiam"), "bookworm")
    with pytest.raises(FetchError, match="describes bookworm"):
        verified_release(signed, "trixie")
