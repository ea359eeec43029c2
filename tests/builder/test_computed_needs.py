"""Needs that a source shows only once its code runs."""

from tests.helpers.tiny import tiny_lock

LATE = """
import setuptools
plain = setuptools.setup
setuptools.setup = lambda **keys: plain(**keys, {})
"""


def build(first, folder, prelude):
    user = first.clone()
    return user.envkit("build", tiny_lock(folder, tiny=prelude), "--out", user.out, status=1).stderr


def test_a_wheel_that_needs_what_the_lock_lacks_fails_the_build(first, tmp_path):
    said = build(first, tmp_path, LATE.format("install_requires=['six>=1', 'colorama; os_name == \"nt\"']"))
    assert "tiny requires six>=1, which" in said and "missing-requirement:tiny" in said


def test_a_failed_compile_names_all_that_its_backend_asks_for_and_the_real_command(first, tmp_path):
    prelude = LATE.format("setup_requires=['wheel', 'cython>=3', 'pythran']")
    prelude += "open('module.c', 'a').write('#include <absent.h>')\n"
    said = build(first, tmp_path, prelude)
    assert 'requires = ["cython>=3", "pythran"]' in said
    assert "absent.h: No such file" in said
    assert "The command was: /usr/bin/" in said and " -march=" in said


def test_such_a_wheel_is_refused_outside_an_image_too(first, tmp_path):
    lock, user = tiny_lock(tmp_path, tiny=LATE.format("install_requires=['six>=1']")), first.clone()
    for words in (("env", lock, tmp_path / "venv"), ("export", lock, "--format=wheels", "--out", user.out)):
        assert "missing-requirement:tiny" in user.envkit(*words, status=1).stderr
    assert not (tmp_path / "venv").exists() and not list(user.out.glob("*.whl"))
