import pytest

from envkit.model.lock import Use
from envkit.model.lock_file import read_lock
from envkit.model.platforms import CPUS
from envkit.plan import make_plan
from envkit.plan.compiles import describe_changes
from envkit.support import shipped

MAMBA = read_lock(shipped.LOCKFILES / "mamba.lock")


def moved(name, use):
    """The lock with one pin of one set at another version."""
    (old,) = (package for package in MAMBA.select(use) if package.name == name)
    new = old.model_copy(update={"version": "99", "sha256": "0" * 64, "uses": (use,)})
    kept = old.model_copy(update={"uses": tuple(other for other in old.uses if other != use)})
    return MAMBA.model_copy(update={"packages": (*(p for p in MAMBA.packages if p != old), kept, new)})


def compile_of(lock):
    return next(job for job in make_plan(lock, "x86_64", "x86_64").compiles if job.name == "mamba-ssm")


@pytest.mark.parametrize("name", ["einops", "fsspec", "libibverbs1"])
def test_an_unrelated_pin_is_no_input_of_a_compile(name):
    assert compile_of(moved(name, Use.image("x86_64"))).key == compile_of(MAMBA).key


def test_another_torch_or_gpu_is_an_input_and_is_named():
    lock = moved("torch", Use.build("x86_64", "mamba-ssm"))
    lock = lock.model_copy(update={"stack": lock.stack.model_copy(update={"gpus": ("sm_80",)})})
    changes = describe_changes(compile_of(MAMBA).inputs(), compile_of(lock).inputs())
    assert changes == ["GPUs sm_90 → sm_80", "torch 2.11.0 → 99"]


def test_a_changed_pin_leaves_the_large_layers_alone():
    def large(lock):
        parts = make_plan(lock, "x86_64", "x86_64").image
        return [(p.layer, p.package.sha256) for p in parts if p.package and not p.layer.startswith("small/")]

    assert large(moved("einops", Use.image("x86_64"))) == large(MAMBA)
    assert {"large/torch", "large/nvidia-cublas"} <= dict(large(MAMBA)).keys()


@pytest.mark.parametrize("host", CPUS)
@pytest.mark.parametrize("target", CPUS)
def test_either_cpu_builds_for_either_with_its_own_compilers(host, target):
    root = make_plan(MAMBA, target, host).compiles[0].root
    files = {part.name: part.package.path for part in root.parts}
    assert host in files["nvidia-cuda-nvcc"] and host in files["ninja"]
    assert target in files["torch"]
    assert root.finish["emulate"] == ("" if host == target else target)


@pytest.mark.parametrize(("torch", "standard"), [("2.13.1", "0"), ("2.14.0+cu130", "20"), ("2.15.0a0", "20")])
def test_the_wrappers_raise_the_standard_from_torch_2_14_on(torch, standard):
    packages = [
        it.model_copy(update={"version": torch}) if it.name == "torch" else it for it in MAMBA.packages
    ]
    files = compile_of(MAMBA.model_copy(update={"packages": tuple(packages)})).root.finish["files"]
    for wrapper in ("/usr/local/bin/g++", "/usr/local/cuda/bin/nvcc"):
        assert files[wrapper].split()[-3:-1] == ["x86-64-v3", standard]
