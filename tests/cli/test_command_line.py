"""What all commands share: help, common options, errors, and what a terminal shows."""

import contextlib
import fcntl
import json
import os
import pty
import re
import shlex
import struct
import subprocess
import sys
import termios

import pytest

from envkit.cli.commands import COMMANDS, EXAMPLES
from envkit.cli.dispatch import load
from envkit.cli.help_page import help_text
from envkit.cli.stack_argument import with_stack
from envkit.cli.status import figures
from envkit.model.definition import Definition
from envkit.support.errors import InputError
from envkit.support.progress import Step
from tests.helpers import envkit, envkit_json
from tests.helpers.stacks import define


def on_a_terminal(*words, **env):
    """All that Python with these words writes to a terminal of 80 columns."""
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 24, 80, 0, 0))
    env = os.environ | {"TERM": "xterm", "NO_COLOR": ""} | env
    with subprocess.Popen([sys.executable, *words], stdout=theirs, stderr=theirs, env=env):
        os.close(theirs)
        written = b""
        with contextlib.suppress(OSError):
            while chunk := os.read(ours, 4096):
                written += chunk
    os.close(ours)
    return written.decode().replace("\r\n", "\n")


@pytest.mark.parametrize("name", sorted({*COMMANDS, *EXAMPLES}))
def test_help_fits_80_columns_explains_every_option_and_has_examples_that_parse(name, tmp_path, monkeypatch):
    (tmp_path / "pyproject.toml").write_text("[tool.envkit]\n")
    monkeypatch.chdir(tmp_path)
    first, *rest = name.split()
    command = load(first).commands[rest[0]] if rest else load(first)
    text = help_text(name, command)
    assert max(map(len, text.splitlines())) <= 80
    assert not re.search(r"<\w+|list\[|\[default", text)
    assert [it.name for it in command.params if not (it.help or it.hidden)] == []
    assert {"--offline", "--cache-dir", "-v", "-q"} <= {word for it in command.params for word in it.opts}
    for example in EXAMPLES[name]:
        words = shlex.split(example.removeprefix(name).partition(" > ")[0])
        command.make_context(name, with_stack(command, words))


@pytest.mark.parametrize(
    "line", ["--cache-dir c cache info", "cache --cache-dir c info", "cache info --cache-dir=c"]
)
def test_a_common_option_may_stand_anywhere_and_wins_over_the_variable(line, tmp_path):
    assert envkit_json(*line.split(), cwd=tmp_path)["path"] == str(tmp_path / "c")


def test_offline_reaches_a_command_that_does_not_declare_it(tmp_path):
    done = envkit("pull", "127.0.0.1:9/a:1", "--offline", status=1, cwd=tmp_path)
    assert "needs the network, which is off" in done.stderr


def test_options_among_the_words_of_a_command_to_run_are_its_own(tmp_path):
    words = ["python", "-v", "-q", "--offline", "--cache-dir", "c", "--json"]
    assert with_stack(load("run"), ["x.lock", "-qB", "/a", *words]) == ["x.lock", "-qB", "/a", "--", *words]
    assert envkit("run", "x.lock", *words, status=2, cwd=tmp_path).stdout == ""


def test_a_queue_after_q_is_not_run_as_the_command():
    with pytest.raises(InputError) as refusal:
        with_stack(load("job"), ["x.lock", "-q", "debug", "--", "python"])
    assert "--queue debug" in refusal.value.remedy
    assert with_stack(load("job"), ["x.lock", "-q", "--", "a", "--"]) == ["x.lock", "-q", "--", "a", "--"]


def test_quiet_leaves_only_the_result_and_verbose_adds_the_processes(first, tmp_path):
    env = first.clone().env
    quiet = envkit("build", first.lock, "--format", "squashfs", "--out", tmp_path, "-q", env=env)
    assert quiet.stderr == "" and str(tmp_path) in quiet.stdout
    assert "\n$ " in "\n" + envkit("doctor", "-v", env=env).stderr


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("job a.lock -N two", "must be a whole number."),
        ("cache prune --al", "No such option: --al"),
        ("pull", "Missing argument 'REF'."),
    ],
)
def test_a_usage_error_looks_like_any_other(line, said):
    done = envkit(*line.split(), "--json", status=2)
    assert re.fullmatch(rf"error: .*{said}.*\n  hint: See `envkit [a-z ]+ --help`\.\n", done.stderr)
    assert json.loads(done.stdout)["error"]["cause"] == "bad-input"


@pytest.mark.parametrize(
    ("data", "said"),
    [
        ({"gpus": "h100"}, "gpus: must be a list, in square brackets."),
        ({"env": {"A": 1}}, "env.A: must be text, in quotes."),
        ({"env": ["A=1"]}, "env: must be a table."),
        ({"index": ["a"]}, "index.0: must be a table."),
        ({"index": [{"name": "a"}]}, "index.0.url: is missing."),
        ({"debian": "sid"}, "debian: must be 'bookworm' or 'trixie' (it is 'sid')."),
        (
            {"trim-gpu-code": "a"},
            "trim-gpu-code: must be true or false, or must be a list, in square brackets.",
        ),
    ],
)
def test_a_fault_in_a_file_is_told_in_the_terms_of_toml(data, said):
    with pytest.raises(InputError) as refusal:
        Definition.parse(data, "a.toml")
    assert refusal.value.message == f"a.toml: {said}"


def test_text_is_printed_in_an_ascii_locale():
    env = {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}
    assert "torch → sympy" in envkit("why", "mamba", "sympy", env=env, encoding="utf-8").stdout


def test_only_a_terminal_gets_colour_and_wrapped_lines(tmp_path):
    words = ("lock", str(define(tmp_path, "longer-than-a-line" * 5, qqq=1)))
    assert "\x1b[1;31merror\x1b[0m: " in on_a_terminal("-m", "envkit", *words)
    plain, piped = on_a_terminal("-m", "envkit", *words, NO_COLOR="1"), envkit(*words, status=2).stderr
    assert plain.split() == piped.split() and "\x1b" not in plain + piped
    assert piped.count("\n") == 2 < plain.count("\n")


def test_a_terminal_shows_a_running_step_and_its_log_and_erases_them_before_the_result():
    code = """if True:
        from envkit.cli.status import Status
        from envkit.support import progress
        status = Status()
        progress.on_end.append(status.erase_if_idle)
        with progress.step("Compiling a", 8, "files") as step:
            step.done, step.log, step.started = 3, "/logs/a.log", step.started - 100
            status.show()
        print("result")
    """
    shown = on_a_terminal("-c", code, NO_COLOR="1")
    assert re.fullmatch(
        r"Compiling a \(3 of 8 files, .*\)\n  log: /logs/a.log\n\x1b\[2A\x1b\[Jresult\n", shown
    )


def test_a_download_shows_bytes_and_rate():
    assert figures(Step("", total=900e6, unit="bytes", done=50e6), 2) == "50 MB of 900 MB, 25 MB/s"
