"""Where packages come from: sources for each CPU, wheels by URL, and the definition's own indexes."""

import io
import zipfile
from urllib.parse import quote

import pytest

from envkit.diagnose.refusals.torch_builds import label_faults
from envkit.model.lock import Use
from envkit.model.platforms import CPUS, host_cpu
from envkit.resolve.kept_pins import Start
from envkit.support import process
from envkit.support.errors import FetchError, InputError
from tests.helpers.index import running_index, sdist, wheel
from tests.helpers.stacks import write_files

CPU = host_cpu()


def published(index, package, query=""):
    index.add(package)
    return f"{index.url.removesuffix('/simple')}/files/{quote(package[0])}{query}"


@pytest.mark.parametrize("as_requirements", [False, True])
def test_each_cpu_gets_the_source_that_its_marker_names(index, resolve, as_requirements):
    index.add(wheel("for-x86-64", "1.0"), wheel("for-aarch64", "1.0"))
    listed = [
        {
            "url": published(index, wheel("kernels", "1.0", [f"for-{cpu}"], f"py3-none-linux_{cpu}")),
            "marker": f"platform_machine == '{cpu}'",
        }
        for cpu in CPUS
    ]
    keys = {"dependencies": ["kernels"], "sources": {"kernels": listed}}
    if as_requirements:
        keys = {"dependencies": [f"kernels @ {it['url']} ; {it['marker']}" for it in listed]}
    lock = resolve(platforms=CPUS, **keys)
    for cpu in CPUS:
        helper, kernels = lock.select(Use.image(cpu))
        assert (helper.name, kernels.filename) == (
            f"for-{cpu.replace('_', '-')}",
            f"kernels-1.0-py3-none-linux_{cpu}.whl",
        )


def test_a_cpu_that_no_marker_names_uses_the_index(index, resolve, tmp_path):
    index.add(wheel("kernels", "1.0"))
    write_files(tmp_path, {"kernels/setup.py": "setup(version='2.0')"})
    source = {"path": "kernels", "marker": "platform_machine == 'aarch64'"}
    lock = resolve(platforms=CPUS, dependencies=["kernels"], sources={"kernels": [source]})
    assert [lock.python_versions(cpu)["kernels"] for cpu in ("x86_64", "aarch64")] == ["1.0", "2.0"]


def test_a_source_is_fetched_only_if_something_needs_it(index, resolve):
    index.add(wheel("app", "1.0", ["needed>=2"]), wheel("lib", "1.0"))
    missing = index.url.replace("/simple", "/files/unused-1.0.tar.gz")
    sources = {
        "needed": {"url": published(index, wheel("needed", "2.0", ["lib"]))},
        "unused": {"url": missing},
    }
    lock = resolve(dependencies=["app"], constraint_dependencies=["needed<3"], sources=sources)
    assert lock.python_versions(CPU) == {"app": "1.0", "lib": "1.0", "needed": "2.0"}
    assert not any("unused" in request for request in index.requests)
    with pytest.raises(FetchError, match="unused"):
        resolve(dependencies=["unused"], sources=sources)


@pytest.mark.parametrize("query", ["", "?download=1&name=a%20b"])
def test_a_wheels_url_may_have_escapes_and_a_query(index, resolve, query):
    url = published(index, wheel("kernels", "1.0+cu13torch2.8"), query)
    assert "%2B" in url
    lock = resolve(dependencies=[f"kernels @ {url}"])
    [fault] = label_faults(lock.select(Use.image(CPU), "wheel"), "2.11.0")
    assert fault.cause == "torch-abi-mismatch"


def without(member, content):
    result = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(content)) as source, zipfile.ZipFile(result, "w") as copy:
        for name in source.namelist():
            if not name.endswith(member):
                copy.writestr(name, source.read(name))
    return result.getvalue()


@pytest.mark.parametrize(
    "damage",
    [
        lambda content: b"<html>Sign in</html>",
        lambda content: content[: len(content) // 2],
        lambda content: content.replace(b"Version: 1.0\n", b"Version: 2.0\n"),
        lambda content: without("METADATA", content),
        lambda content: without("WHEEL", content),
        lambda content: wheel("broken", "one")[1],
        lambda content: wheel("another", "1.0")[1],
    ],
)
def test_a_damaged_wheel_is_named(resolve, tmp_path, damage):
    name, content = wheel("broken", "1.0")
    (tmp_path / name).write_bytes(damage(content))
    with pytest.raises(InputError, match=name):
        resolve(dependencies=["broken"], sources={"broken": {"path": name}})


def test_a_damaged_wheel_on_an_index_is_named(index, resolve):
    index.add((wheel("broken", "1.0")[0], b"not a zip file"))
    with pytest.raises(InputError, match="broken") as caught:
        resolve(dependencies=["broken"])
    assert "damaged" in caught.value.remedy


@pytest.mark.parametrize("explicit", [True, False])
@pytest.mark.parametrize(
    ("requirement", "expected"),
    [
        ("core", "2.0+cu130"),
        ("core==2.0+cu130", "2.0+cu130"),
        ("core==3.0+cu130", "3.0+cu130"),
        ("core==3.0", "3.0+cu130"),
    ],
)
def test_a_partly_dated_index_serves_undated_and_pinned_builds(resolve, explicit, requirement, expected):
    with running_index() as site:
        site.add(wheel("core", "1.0+cu130"), date="2025-01-01")
        site.add(wheel("core", "2.0+cu130"), date=None)
        site.add(wheel("core", "3.0+cu130"), date="2026-08-01")
        lock = resolve(
            dependencies=[requirement],
            index=[{"name": "site", "url": site.url, "explicit": explicit}],
            sources={"core": {"index": "site"}} if explicit else {},
        )
    assert lock.python_versions(CPU) == {"core": expected}


@pytest.mark.parametrize("how", [{}, {"upgrade": ["ours"]}, {"fresh": True}])
def test_a_private_package_never_becomes_the_public_one(index, resolve, how):
    index.add(wheel("ours", "1.0"), wheel("ours", "99.0"), wheel("lib", "1.0"))
    with running_index() as site:
        site.add(wheel("ours", "1.0", files={"ours.py": "private"}))
        indexes = [{"name": "site", "url": site.url}]
        old = resolve(dependencies=["ours"], index=indexes)
        site.files.clear()
        with pytest.raises(FetchError, match="ours is to come from index:site"):
            resolve(old, dependencies=["ours", "lib"], index=indexes, **how)
    assert [it.origin for it in resolve(old, dependencies=["ours"]).packages] == ["pypi"]


@pytest.mark.parametrize("explicit", [True, False])
def test_a_date_that_hides_a_private_package_does_not_reveal_the_public_one(index, resolve, explicit):
    index.add(wheel("ours", "99.0"))
    with running_index() as site:
        site.add(wheel("ours", "1.0"), date="2026-08-01")
        keys = {"index": [{"name": "site", "url": site.url, "explicit": explicit}]}
        with pytest.raises(InputError, match="ours"):
            resolve(dependencies=["ours"], sources={"ours": {"index": "site"}} if explicit else {}, **keys)


@pytest.mark.parametrize("is_public_too", [True, False])
@pytest.mark.parametrize(
    ("variable", "text"),
    [
        ("UV_INDEX", "site={url}"),
        ("PIP_EXTRA_INDEX_URL", "{url}/"),
        ("PIP_CONFIG_FILE", "[install]\nextra-index-url =\n  {url}"),
        ("UV_CONFIG_FILE", "[[index]]\nurl = '{url}'"),
    ],
)
def test_an_index_in_the_users_settings_is_never_passed_over(
    index, resolve, monkeypatch, tmp_path, variable, text, is_public_too
):
    index.add(*([wheel("ours", "1.0"), wheel("ours", "99.0")] if is_public_too else []))
    with running_index("me:made-up-secret") as site:
        site.add(wheel("ours", "1.0", files={"ours.py": "private"}))
        text = text.format(url=site.url.replace("//", "//me:made-up-secret@"))
        (tmp_path / "settings").write_text(text)
        monkeypatch.setenv(variable, str(tmp_path / "settings") if variable.endswith("FILE") else text)
        with pytest.raises(InputError, match="has its own ours") as caught:
            resolve(dependencies=["ours"])
    assert f'url = "{site.url}"' in caught.value.remedy


def test_a_mirror_in_the_users_settings_or_an_index_of_the_definition_is_no_fault(
    index, resolve, monkeypatch
):
    index.add(wheel("lib", "1.0"), wheel("lib", "2.0"), wheel("ours", "99.0"))
    with running_index() as site:
        site.add(wheel("lib", "1.0"), wheel("ours", "1.0"))
        monkeypatch.setenv("UV_INDEX", site.url)
        assert resolve(dependencies=["lib"]).python_versions(CPU) == {"lib": "2.0"}
        for explicit, version in ((False, "1.0"), (True, "99.0")):
            named = [{"name": "site", "url": site.url, "explicit": explicit}]
            assert resolve(dependencies=["ours"], index=named).python_versions(CPU) == {"ours": version}


def test_a_public_pin_moves_to_another_index_only_when_the_user_asks(index, resolve):
    index.add(wheel("lib", "1.0"), wheel("other", "1.0"))
    with running_index() as site:
        keys = {"index": [{"name": "site", "url": site.url}]}
        without_index, old = resolve(dependencies=["lib"]), resolve(dependencies=["lib"], **keys)
        site.add(wheel("lib", "2.0"))
        keys["dependencies"] = ["lib", "other"]
        assert resolve(old, **keys).packages[0].origin == "pypi"
        assert resolve(old, ["lib"], **keys).packages[0].origin == "index:site"
        assert resolve(without_index, **keys).packages[0].origin == "index:site"


def test_a_default_index_with_no_dates_hides_only_what_is_known_to_be_too_new(index, resolve):
    index.add(wheel("app", "1.0", ["lib"]), wheel("lib", "2.0"), date=None)
    index.add(wheel("lib", "1.0"))
    index.add(wheel("lib", "3.0"), date="2026-08-01")
    assert resolve(dependencies=["app"]).python_versions(CPU) == {"app": "1.0", "lib": "2.0"}


def test_versions_from_elsewhere_win_over_the_old_pins(index, resolve):
    index.add(*(wheel("lib", version) for version in ("1", "2", "3")))
    old = resolve(dependencies=["lib==1"])
    lock = resolve(old, start=Start(versions={"lib": "2"}), dependencies=["lib"])
    assert lock.python_versions(CPU) == {"lib": "2"}


def test_a_searched_index_gets_its_password(resolve, monkeypatch):
    monkeypatch.setenv("UV_INDEX_SITE_USERNAME", "me")
    monkeypatch.setenv("UV_INDEX_SITE_PASSWORD", "secret")
    with running_index("me:secret") as site:
        site.add(wheel("core", "1.0"))
        [package] = resolve(dependencies=["core"], index=[{"name": "site", "url": site.url}]).packages
    assert package.origin == "index:site"


def test_a_yanked_release_is_locked_only_for_an_exact_requirement(index, resolve, caplog):
    index.add(wheel("exact", "1.0", ["tool==2.0"]), wheel("loose", "1.0", ["tool"]), wheel("tool", "1.0"))
    index.add(wheel("tool", "2.0"), yanked=True)
    assert resolve(dependencies=["loose"]).python_versions(CPU)["tool"] == "1.0"
    assert resolve(dependencies=["exact"]).python_versions(CPU)["tool"] == "2.0"
    assert "tool 2.0 was yanked" in caplog.text


def test_a_relock_runs_uv_only_for_what_changed(index, resolve, monkeypatch):
    index.add(wheel("app", "1.0", ["old-style"]), wheel("lib", "1.0"), wheel("extra", "1.0"))
    index.add(sdist("old-style", "1.0", {"setup.py": "setup(install_requires=['lib'])"}))
    old, runs, capture = resolve(dependencies=["app"]), [], process.capture
    monkeypatch.setattr(
        process, "capture", lambda command, **keys: runs.append(command) or capture(command, **keys)
    )
    index.add(wheel("lib", "2.0"))
    index.requests.clear()
    assert resolve(old, dependencies=["app"]) == old
    assert (runs, index.requests) == ([], [])
    assert resolve(old, ["lib"], dependencies=["app"]).python_versions(CPU)["lib"] == "2.0"
    assert resolve(old, dependencies=["app", "extra"]).python_versions(CPU) == old.python_versions(CPU) | {
        "extra": "1.0"
    }


def test_a_changed_source_is_resolved_again(index, resolve, tmp_path):
    index.add(wheel("lib", "1.0"))
    keys = {"dependencies": ["own"], "sources": {"own": {"path": "own"}}}
    write_files(tmp_path, {"own/setup.py": "setup(version='1.0')"})
    old = resolve(**keys)
    write_files(tmp_path, {"own/setup.py": "setup(version='1.0', install_requires=['lib'])"})
    assert resolve(old, **keys).python_versions(CPU) == {"lib": "1.0", "own": "1.0"}


def test_requirements_that_setup_py_may_change_give_one_warning(index, resolve, tmp_path, caplog):
    index.add(wheel("lib", "1.0"))
    script = (
        "needs = ['lib']\nif gpu():\n    needs.append('more')\nsetup(version='1', install_requires=needs)"
    )
    write_files(tmp_path, {"own/setup.py": script})
    lock = resolve(platforms=CPUS, dependencies=["own"], sources={"own": {"path": "own"}})
    assert "lib" in lock.python_versions(CPU)
    assert caplog.text.count("own changes its requirements in setup.py") == 1
