"""enroot is packaged by neither Debian nor conda-forge, so these tests follow its documented reading."""

import os
import re
import subprocess

import pytest

from envkit.store.packing import pack
from tests.helpers import require
from tests.helpers.images import make_image, make_tree, shell_tree
from tests.helpers.opening import open_image

AWKWARD = {
    "SPACES": "  two words # and no comment ",
    "EMPTY": "",
    "HOST": "${HOME} $HOME $(echo run) `echo run`",
    "QUOTED": "'\"kept\"'",
    "LINES": "one\nPATH=/injected\n",
    "BACKSLASH": "a\\nb\\",
}
COMMAND = ("bash", "-c", 'printf %s "$0"', "it's $HOME")


@pytest.fixture
def root(cache, tmp_path):
    base = make_tree(cache, "base", {"etc/environment": b'PATH="/from/the/base"\n'})
    env = AWKWARD | {"NVIDIA_VISIBLE_DEVICES": "all"}
    image = make_image(cache, shell_tree(cache), base, env=env, command=COMMAND)
    pack(image, "squashfs", tmp_path / "image", cache)
    return open_image(tmp_path / "image", cache).root


def variables_of(root):
    """enroot fills in ${NAME} from the host, keeps NAME=VALUE lines, and strips outer quotes."""
    text = re.sub(
        r"\$\{(\w+)\}", lambda it: os.environ.get(it[1], ""), (root / "etc/environment").read_text()
    )
    lines = re.findall(r"(?m)^\s*([A-Za-z_]\w*)=(.*)$", text)
    return {name: re.sub(r"""^["'](.*)["']\s*$""", r"\1", value) for name, value in lines}


def start(root, *command):
    argv = [require("bwrap"), "--ro-bind", root, "/", "/bin/sh", "/etc/rc", *command]
    return subprocess.check_output(argv, env=variables_of(root), text=True)


def test_the_hooks_find_the_path_and_the_request_for_a_driver(root):
    assert {"PATH": "/bin", "NVIDIA_VISIBLE_DEVICES": "all"}.items() <= variables_of(root).items()
    assert (root / "etc/environment.orig").read_text() == 'PATH="/from/the/base"\n'
    assert (root / "etc/fstab").is_file()


def test_every_value_reaches_the_command_as_it_was_written(root):
    show = 'printf "%s|" "$PATH" ' + " ".join(f'"${{{name}?}}"' for name in AWKWARD)
    assert start(root, "bash", "-c", show).split("|") == ["/bin", *AWKWARD.values(), ""]


def test_the_images_command_runs_when_none_is_given(root):
    assert start(root) == "it's $HOME"


def test_rc_local_runs_after_the_variables_are_set(root):
    (root / "etc/rc.local").write_text('printf %s "$QUOTED"; exit\n')
    assert start(root) == AWKWARD["QUOTED"]
