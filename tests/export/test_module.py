"""The module files, loaded by the real Lmod and the real Environment Modules."""

import os
import shlex
import shutil
import subprocess

import pytest

from envkit.model.lock_file import read_lock, write_lock
from tests.export.conftest import locked_wheel, make_wheel
from tests.helpers import envkit, unavailable

DESCRIPTION = 'It\'s "ours" é $HOME [exec touch owned] ]]..os.exit(3)..[[ } { \\'
SYSTEMS = {"lmod": "/usr/share/lmod/lmod/libexec/lmod", "modules": "/opt/modules/bin/modulecmd"}


@pytest.fixture(scope="module")
def modules(first, tmp_path_factory):
    """A folder with an awkward name, and a module whose stack has a `torchrun`."""
    top, lock = tmp_path_factory.mktemp("module"), read_lock(first.lock)
    files = {
        "launcher.py": "import sys\ndef main():\n    print(sys.prefix, sys.argv[1:])\n    return 7\n",
        "launcher-1.0.dist-info/entry_points.txt": "[console_scripts]\ntorchrun = launcher:main\n",
    }
    wheel = locked_wheel(make_wheel(top, "launcher", "1.0", files), "local")
    settings = lock.stack.model_copy(update={"description": DESCRIPTION + "\nMore."})
    changes = {"packages": (*lock.packages, wheel), "stack": settings}
    write_lock(lock.model_copy(update=changes), top / "mystack.lock")
    user, out = first.clone(), top / "it's [my] $modules é"
    user.envkit("export", top / "mystack.lock", "--format", "module", "--out", out)
    (top / "mystack.lock").unlink()
    return out, user


@pytest.fixture(params=SYSTEMS)
def shell(request, modules, tmp_path):
    usual = SYSTEMS[request.param]
    program = shutil.which(usual) or shutil.which(os.path.basename(usual))
    program = program or unavailable(f"{request.param} is not installed")
    # A copy, which a test may add to. The paths inside the files keep the awkward name.
    shutil.copytree(
        modules[0], tmp_path / "my modules", symlinks=True, ignore=shutil.ignore_patterns(".images")
    )

    def shell(script):
        function = f'module() {{ eval "$({shlex.quote(program)} bash "$@")"; }}'
        env = {"PATH": os.defpath, "HOME": str(tmp_path), "MODULEPATH": str(tmp_path / "my modules")}
        env |= modules[1].env | {"LANG": "C.UTF-8", "LMOD_TERM_WIDTH": "500"}
        done = subprocess.run(
            ["bash", "-c", f"{function}\n{script}"], env=env, cwd=tmp_path, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done

    return shell


def test_loading_makes_python_and_torchrun_the_images_and_unloading_undoes_it(shell):
    done = shell(
        """module load mystack
        echo in | python -c 'import sys, tiny; print(sys.executable, input())'
        torchrun --help 'a b' -- ''; echo $?
        test -f "$ENVKIT_MODULE_IMAGE" && module unload mystack; echo $PATH"""
    )
    assert done.stdout.splitlines() == [
        "/opt/venv/bin/python in",
        "/opt/venv ['--help', 'a b', '--', '']",
        "7",
        os.defpath,
    ], done.stderr


def test_a_description_stays_text(shell, tmp_path):
    shown = shell("module whatis mystack; module help mystack").stderr
    assert shown.count(f"{DESCRIPTION} More.") >= 2, shown
    assert not (tmp_path / "owned").exists()


def test_the_last_export_is_the_default_version(shell, tmp_path):
    for name, text in (("999", "#%Module1.0\nsetenv OLD 1\n"), ("fff", "#%Module1.0\nsetenv OLD 1\n")):
        (tmp_path / "my modules/mystack" / name).write_text(text)
    assert shell('module load mystack; echo "$OLD"; test -n "$ENVKIT_MODULE_IMAGE"').stdout == "\n"


def test_a_folder_that_path_cannot_hold_is_refused_before_a_build(tmp_path):
    done = envkit("export", "hello-cuda", "--format", "module", "--out", tmp_path / "a:b", status=2)
    assert "colon" in done.stderr and not list(tmp_path.iterdir())
