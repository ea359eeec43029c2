import re

import pytest

from envkit.model.locked import current_lock
from envkit.model.recipe import Recipe
from envkit.model.stack import load_stack
from envkit.support import shipped
from tests.helpers import envkit, envkit_json

CPUS = ("x86_64", "aarch64")


@pytest.mark.parametrize("name", shipped.stack_names())
def test_git_sources_are_full_commits_and_a_stack_with_no_lock_is_untested(name):
    stack = load_stack(name)
    for source in stack.definition.sources.values():
        assert not source.git or re.fullmatch(r"[0-9a-f]{40}", source.rev or "")
    assert stack.lock_path.exists() or stack.definition.untested


def test_list_shows_which_stacks_have_a_lock():
    locked = {stack["name"]: stack["locked"] for stack in envkit_json("list")["stacks"]}
    assert (
        locked.items()
        >= {"deepgemm": True, "xtuner": True, "trtllm-export": False, "gh200-cu129": False}.items()
    )


def test_deepgemm_keeps_nvcc_and_a_cache_for_its_kernels():
    runtime = current_lock(load_stack("deepgemm")).recipes["deep-gemm"].runtime
    assert runtime.nvcc and runtime.jit_caches == ("DG_JIT_CACHE_DIR",)


@pytest.mark.parametrize("cpu", CPUS)
def test_xtuner_compiles_its_kernels_and_leaves_out_its_options(cpu):
    lock = current_lock(load_stack("xtuner"))
    compiled = {source.name for source in lock.sources_for(cpu) if source.toolchain == "cuda"}
    assert compiled == {"flash-attn", "grouped-gemm"}
    assert lock.python_versions(cpu)["bitsandbytes"] != "0.45.0"


@pytest.mark.parametrize(
    ("name", "commit"),
    [
        ("deepgemm", "54e22612409371d6364144b69086735beb54e98b"),
        ("xtuner", "91e30dd1636d591648ca1fb24954f4b1e280dc26"),
    ],
)
def test_locked_stacks_render_without_their_repositories(name, commit, tmp_path):
    envkit("render", name, "--out", tmp_path / "out")
    assert {"Dockerfile", "apptainer.def", "flake.nix"} <= {
        path.name for path in (tmp_path / "out").iterdir()
    }
    assert any(commit.encode() in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())


@pytest.mark.parametrize(
    ("name", "keeps_compilers"),
    [
        ("deepspeed", True),
        ("jax", False),
        ("megatron", True),
        ("sglang", True),
        ("torchtitan", False),
        ("verl", True),
        ("vllm", True),
    ],
)
def test_current_stacks_lock_for_both_cpus_with_no_waiver_and_with_checks(name, keeps_compilers):
    lock = current_lock(load_stack(name))
    assert not lock.stack.allow
    assert [lock.keeps_compilers(cpu) for cpu in CPUS] == [keeps_compilers, keeps_compilers]
    own_checks = [*lock.stack.checks, *filter(None, [lock.recipes.get(name, Recipe()).check])]
    text = "".join(lock.files[key] for key in own_checks)
    assert "def cpu_" in text and "def gpu_" in text
    compiled = {source.name for source in lock.sources if source.toolchain != "none"}
    assert compiled == ({"transformer-engine-torch"} if name == "megatron" else set())


@pytest.mark.parametrize("name", shipped.stack_names())
def test_the_manual_lists_the_stack_and_its_lock_is_current(name):
    assert f"`{name}`" in (shipped.DEFINITIONS.parent / "docs/reference/stacks.md").read_text()
    stack = load_stack(name)
    assert not stack.lock_path.exists() or current_lock(stack)
