"""In a project, STACK and IMAGE may be left out."""

import shlex

import pytest

from envkit.cli.dispatch import load
from envkit.cli.stack_argument import with_stack
from envkit.support.errors import InputError
from tests.helpers.stacks import define, write_files


def completed(line):
    name, *arguments = shlex.split(line)
    return shlex.join([name, *with_stack(load(name), arguments)])


@pytest.fixture
def project(tmp_path, monkeypatch):
    write_files(tmp_path, {"pyproject.toml": "[tool.envkit]\n", "src/ruff.toml": "line-length = 90\n"})
    define(tmp_path / "src", "mine")
    monkeypatch.chdir(tmp_path / "src")
    return tmp_path / "pyproject.toml"


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("run pytest -x --env A=1", "run P -- pytest -x --env A=1"),
        ("run --env A=1 -B /x pytest -h", "run P --env A=1 -B /x -- pytest -h"),
        ("run pytest -- -x", "run P -- pytest -- -x"),
        ("run ruff check", "run P -- ruff check"),
        ("run -- mamba serve", "run P -- mamba serve"),
        ("run mamba --env A=1 -- serve", "run mamba --env A=1 -- serve"),
        ("run mine.toml python --out x", "run mine.toml -- python --out x"),
        ("run", "run P"),
        ("run --help", "run --help"),
        ("shell mamba", "shell mamba"),
        ("job -N 2 --submit torchrun train.py --out m", "job P -N 2 --submit -- torchrun train.py --out m"),
        ("add mamba einops", "add P mamba einops"),
        ("add ruff einops", "add P ruff einops"),
        ("add 'a @ https://example.org/a.toml'", "add P 'a @ https://example.org/a.toml'"),
        ("add mine einops", "add mine einops"),
        ("why --environment serve numpy", "why P --environment serve numpy"),
        ("why mamba numpy", "why mamba numpy"),
        ("push example.org/lab:1", "push P example.org/lab:1"),
        ("lock -P numpy", "lock P -P numpy"),
    ],
)
def test_the_project_is_put_in_where_the_stack_is_left_out(project, typed, meant):
    assert completed(typed) == meant.replace(" P", f" {project}")


@pytest.mark.parametrize("word", ["mamba", "mine"])
def test_a_word_that_may_be_a_stack_or_a_command_is_refused_with_both_forms(project, word):
    with pytest.raises(InputError) as refusal:
        completed(f"run {word} serve")
    assert f"`envkit run -- {word} serve`" in refusal.value.remedy
    assert f"`envkit run {word} -- serve`" in refusal.value.remedy


def test_outside_a_project_the_first_word_is_the_image_and_later_options_are_the_commands(
    tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    assert completed("job mamba -N 2 python t.py --out m.pt") == "job mamba -N 2 -- python t.py --out m.pt"
    with pytest.raises(InputError, match="in no project"):
        completed("run -- python")
