"""A wheel's key holds all that can change it, and nothing else."""

import shutil
from pathlib import Path

import pytest

from envkit.model.lock_file import read_lock
from envkit.model.recipe import Recipe
from envkit.plan import compiles, make_plan, revisions
from envkit.support import shipped

LOCK = read_lock(Path(__file__).parents[1] / "fixtures/release-0.1/mamba.lock")
RELEASED = {
    "x86_64": "1334d198858ea6f2c13028d6e0058a6d9f388618b9de727f92a38c616d12dc47",
    "aarch64": "e0926f1d7195a088945d4738471f23268cfd02c00d377f8d7ac84ec0694be7d7",
}


def mamba(target="x86_64", lock=LOCK):
    return make_plan(lock, target, "x86_64").compiles[-1]


def test_an_edit_to_a_comment_in_envkit_changes_no_key(tmp_path, monkeypatch):
    before = mamba()
    copy = shutil.copytree(shipped.INSIDE, tmp_path / "inside")
    with (copy / "compiling/compilers.py").open("a") as code:
        code.write("# A remark.\n")
    monkeypatch.setattr(shipped, "INSIDE", copy)
    assert mamba().root.finish != before.root.finish
    assert mamba().key == before.key


def test_a_raised_revision_changes_the_key_and_is_named(monkeypatch):
    before, old = mamba(), revisions.SANDBOX
    monkeypatch.setattr(revisions, "SANDBOX", old + 1)
    assert compiles.describe_changes(before.inputs(), mamba().inputs()) == [f"builder {old} → {old + 1}"]


@pytest.mark.parametrize("target", RELEASED)
def test_at_the_revision_of_envkit_0_2_a_wheel_has_the_key_that_it_had_then(target, monkeypatch):
    monkeypatch.setattr(revisions, "SANDBOX", 2)
    assert mamba(target).key == RELEASED[target]


def test_ccache_forgets_its_objects_when_one_of_nvidias_libraries_moves():
    moved = tuple(
        it.model_copy(update={"sha256": "0" * 64}) if it.name == "nvidia-cublas" else it
        for it in LOCK.packages
    )
    before, after = mamba(), mamba(lock=LOCK.model_copy(update={"packages": moved}))
    assert before.job["env"]["CCACHE_COMPILERCHECK"] != after.job["env"]["CCACHE_COMPILERCHECK"]


def test_ccache_forgets_its_objects_when_a_recipes_variable_changes():
    recipes = LOCK.recipes | {"mamba-ssm": Recipe.model_validate({"build": {"env": {"PTXAS_FLAGS": "-O0"}}})}
    before, after = mamba(), mamba(lock=LOCK.model_copy(update={"recipes": recipes}))
    assert before.job["env"]["CCACHE_COMPILERCHECK"] != after.job["env"]["CCACHE_COMPILERCHECK"]
