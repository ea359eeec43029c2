"""Several environments in one definition and one lock."""

import logging

import pytest

from envkit import InputError, Stack
from envkit.model.lock_file import read_lock
from envkit.model.platforms import CPUS, host_cpu
from tests.helpers import envkit, envkit_json
from tests.helpers.index import running_index, wheel
from tests.helpers.projects import replace_in, write_project
from tests.helpers.stacks import define, write_files


def versions(path, *environments):
    locks = (read_lock(path, name) for name in environments)
    return [lock.python_versions(lock.stack.platforms[0]) for lock in locks]


def test_a_package_has_one_version_unless_the_requirements_forbid_it(index, tmp_path, caplog):
    index.add(*(wheel(name, version) for name in ("free", "split") for version in ("1", "2", "3")))
    serve = {"dependencies": ["free<3", "split==1"]}
    path = define(tmp_path, dependencies=["free", "split>=2"], environments={"serve": serve})
    lock = path.with_suffix(".lock")
    with caplog.at_level(logging.INFO):
        Stack.open(path).lock()
    assert versions(lock, "", "serve") == [{"free": "2", "split": "3"}, {"free": "2", "split": "1"}]
    assert "different versions of split: 3 in default, 1 in serve" in caplog.text
    assert "versions of free" not in caplog.text
    assert lock.read_text().count('name = "free"') == 1

    # Trying to agree on `split` must not move it, now that a newer one exists.
    index.add(wheel("split", "4"), wheel("more", "1"))
    Stack.open(path, environment="serve").add(["more"])
    assert versions(lock, "", "serve") == [
        {"free": "2", "split": "3"},
        {"free": "2", "more": "1", "split": "1"},
    ]

    replace_in(path, "split==1", "split")
    with pytest.raises(
        InputError, match="stale for serve: split in dependencies went from split==1 to split"
    ):
        Stack.open(path).lock(check=True)
    assert Stack.open(path).why("split") == [["split"]]
    Stack.open(path).lock(upgrade_packages=["more"])
    assert [it["split"] for it in versions(lock, "", "serve")] == ["3", "3"]
    assert Stack.open(lock, environment="serve").why("more") == [["more"]]

    sound = lock.read_text()
    line = next(line for line in sound.splitlines(keepends=True) if 'name = "more"' in line)
    lock.write_text(sound.replace(line, f"<<<<<<< ours\n{line}=======\n>>>>>>> theirs\n"))
    index.add(wheel("more", "2"))
    Stack.open(path).lock()
    assert lock.read_text() == sound

    define(tmp_path, dependencies=["free", "split>=2"])
    with pytest.raises(InputError, match="the environment 'serve' was removed"):
        Stack.open(path).lock(check=True)


def test_a_name_that_the_default_index_lacks_is_not_taken_from_the_public_one(index, tmp_path):
    index.add(wheel("ours", "9"), wheel("typo", "9"))
    with running_index() as private:
        private.add(wheel("ours", "1"))
        more = f'[[tool.uv.index]]\nurl = "{private.url}"\ndefault = true'
        stack = Stack.open(write_project(tmp_path, ["ours"], more, build=""))
        assert stack.lock().python_versions(host_cpu()) == {"ours": "1"}
        with pytest.raises(InputError, match="does not have typo"):
            stack.add(["typo"])


@pytest.mark.slow
def test_two_torches_and_both_cpus_lock_once_and_each_builds(tmp_path):
    (other,) = set(CPUS) - {host_cpu()}
    with running_index() as ours:
        for version in ("2.11.0", "2.12.0"):
            files = {
                "torch/version.py": "cuda = '13.0'\n",
                "torch/__init__.py": f"__version__ = '{version}'\n",
            }
            ours.add(wheel("torch", version, files=files))
        more = 'optional-dependencies = { train = ["torch==2.12.0"], serve = ["torch==2.11.0"] }\n'
        more += f'[[tool.uv.index]]\nname = "ours"\nurl = "{ours.url}"\n'
        table = 'environments.train.extras = ["train"]\nenvironments.serve.extras = ["serve"]\n'
        table += f'environments.other = {{ extras = ["train"], platforms = ["{other}"] }}\n'
        write_project(tmp_path, ["six"], more, table)
        write_files(tmp_path, {"src/lab/__init__.py": ""})
        said = envkit("lock", cwd=tmp_path).stderr
        assert "versions of torch: 2.12.0 in other, 2.11.0 in serve, 2.12.0 in train" in said
        locked = (tmp_path / "envkit.lock").read_bytes()
        for name, cpu, torch in (
            ("train", host_cpu(), "2.12.0"),
            ("serve", host_cpu(), "2.11.0"),
            ("other", other, "2.12.0"),
        ):
            (image,) = envkit_json("build", "--environment", name, "--out=out", cwd=tmp_path)["images"]
            assert image["path"] == str(tmp_path / f"out/lab-{name}-{cpu}.oci")
            code = "import lab, platform, torch; print(torch.__version__, platform.machine())"
            assert envkit("run", image["path"], "python", "-c", code).stdout == f"{torch} {cpu}\n"
        assert (tmp_path / "envkit.lock").read_bytes() == locked
