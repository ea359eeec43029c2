"""A stale kernel is a wrong result, and a key that moves for nothing costs every job minutes."""

import functools
from pathlib import Path

import pytest

from envkit.model.lock_file import read_lock
from envkit.model.recipe import Recipe
from envkit.model.stack import read_recipe
from envkit.plan.image import image_info
from envkit.plan.kernel_keys import kernel_keys
from envkit.support import shipped

FIXTURES = Path(__file__).parents[1] / "fixtures"
LOCKS = {
    "0.1": FIXTURES / "release-0.1/mamba.lock",
    "0.2": FIXTURES / "release-0.2/mamba.lock",
    "vllm": shipped.LOCKFILES / "vllm.lock",
    "deepgemm": shipped.LOCKFILES / "deepgemm.lock",
}
TRITON, INDUCTOR, FLASHINFER = "TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "FLASHINFER_WORKSPACE_BASE"
EXTENSIONS = "TORCH_EXTENSIONS_DIR"


@functools.cache
def lock_of(name):
    return read_lock(LOCKS[name])


def keys(lock, cpu="x86_64"):
    return {name: key.digest for name, key in kernel_keys(lock, image_info(lock, cpu)).items()}


def moved(lock, **changes):
    before, after = keys(lock), keys(lock.model_copy(update=changes))
    return {name for name in before if before[name] != after[name]}


def moved_by_pin(lock, name):
    pins = tuple(p.model_copy(update={"sha256": "0" * 64}) if p.name == name else p for p in lock.packages)
    assert pins != lock.packages
    return moved(lock, packages=pins)


@pytest.mark.parametrize("release", ["0.1", "0.2"])
def test_locks_that_exist_get_keys_that_follow_only_what_compiles(release):
    lock = lock_of(release)
    assert moved_by_pin(lock, "sympy") == moved_by_pin(lock, "bash") == {EXTENSIONS}
    assert moved_by_pin(lock, "triton") == {TRITON, INDUCTOR, EXTENSIONS}
    assert moved_by_pin(lock, "torch") == {INDUCTOR, EXTENSIONS, "PYTORCH_KERNEL_CACHE_PATH"}
    for name in ("gcc-12", "libc6-dev", "python", "nvidia-cuda-nvrtc"):
        assert moved_by_pin(lock, name) == keys(lock).keys()


@pytest.mark.parametrize(
    ("name", "misses"),
    [
        *(
            (name, True)
            for name in ("flashinfer-python", "apache-tvm-ffi", "nvidia-cuda-nvcc", "nvidia-cuda-cccl")
        ),
        *((name, False) for name in ("requests", "vllm", "triton")),
    ],
)
def test_flashinfer_goes_by_dates_so_its_key_has_its_headers_and_compiler(name, misses):
    assert (FLASHINFER in moved_by_pin(lock_of("vllm"), name)) == misses


def test_each_cpu_has_its_own_keys():
    assert not set(keys(lock_of("0.2")).values()) & set(keys(lock_of("0.2"), "aarch64").values())


def test_a_variable_counts_only_if_it_reaches_a_compiler():
    lock = lock_of("vllm")
    for name, expected in (("NVCC_APPEND_FLAGS", True), ("HF_HOME", False)):
        stack = lock.stack.model_copy(update={"env": {**lock.stack.env, name: "x"}})
        assert (FLASHINFER in moved(lock, stack=stack)) == expected


def test_an_owner_that_is_built_from_source_misses_after_a_patch():
    lock = lock_of("deepgemm")
    sources = tuple(
        source.model_copy(update={"patches": (*source.patches, "new.patch")})
        if source.name == "deep-gemm"
        else source
        for source in lock.sources
    )
    assert moved(lock, sources=sources, files=lock.files | {"new.patch": "+"}) == {
        "DG_JIT_CACHE_DIR",
        EXTENSIONS,
    }


@pytest.mark.parametrize(
    ("stated", "follows"), [({}, {"sympy", "jinja2", "fsspec"}), ({"MINE": ["Jinja*"]}, {"sympy", "jinja2"})]
)
def test_a_recipe_that_does_not_say_what_it_compiles_with_follows_every_pin(stated, follows):
    recipe = Recipe.parse({"runtime": {"jit-caches": ["MINE"], "compiles-with": stated}}, "recipe")
    lock = lock_of("0.2").model_copy(update={"recipes": {"sympy": recipe}})
    assert {name for name in ("sympy", "jinja2", "fsspec") if "MINE" in moved_by_pin(lock, name)} == follows


def test_shipped_recipes_describe_only_caches_that_they_own():
    for path in shipped.DEFINITIONS.glob("packages/*/recipe.toml"):
        runtime = read_recipe(path).runtime
        assert runtime.compiles_with.keys() <= set(runtime.jit_caches), path
