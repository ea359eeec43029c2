import pytest

from envkit.in_image.common import layout
from envkit.model.lock import Use
from envkit.model.lock_file import read_lock
from envkit.plan import make_plan
from envkit.render.plans import plan_steps
from envkit.support import shipped

MAMBA = read_lock(shipped.LOCKFILES / "mamba.lock")


def planned(settings=None, **fields):
    lock = MAMBA.model_copy(update={"stack": MAMBA.stack.model_copy(update=settings), **fields})
    return make_plan(lock, "x86_64", "x86_64")


def test_a_stacks_check_named_like_a_package_runs_beside_the_packages_own():
    keys = ("stack/torch.py", "stack/_torch.py", "other/torch.py")
    checks = planned({"checks": keys}, files=MAMBA.files | dict.fromkeys(keys, "")).info.checks
    assert checks["torch"] == planned().info.checks["torch"]
    assert {f"{layout.ENVKIT}/files/{key}" for key in keys} < set(checks.values())


def test_folders_go_before_the_images_own_value_and_leave_no_empty_entry():
    prepended = {"PATH": ("/a", "/b"), "PYTHONPATH": ("/c",), "MANPATH": ("/d",), "MINE": ("/e",)}
    env = planned({"prepend_env": prepended, "env": {"MINE": "/f"}}).info.env
    assert env["PATH"] == f"/a:/b:{planned().info.env['PATH']}"
    assert (env["PYTHONPATH"], env["MANPATH"], env["MINE"]) == ("/c", "/d", "/e:/f")


@pytest.mark.parametrize("compiler_is_a_dependency", [False, True])
def test_an_image_that_keeps_its_compilers_has_nvcc_under_cuda_home(compiler_is_a_dependency):
    def also_in_the_image(package):
        wanted = compiler_is_a_dependency and {Use.nvcc("x86_64"), Use.cuda("x86_64")} & {*package.uses}
        return (
            package.model_copy(update={"uses": (*package.uses, Use.image("x86_64"))}) if wanted else package
        )

    root = planned({"compilers": True}, packages=tuple(map(also_in_the_image, MAMBA.packages))).root
    toolkit = {part.name for part in root.parts if part.placement.how == "toolkit"}
    assert {"nvidia-cuda-nvcc", "nvidia-nvvm", "nvidia-cuda-crt"} <= toolkit
    assert "nvidia-cuda-runtime" not in toolkit
    assert f"{layout.CUDA_HOME}/bin/nvcc" in root.finish["files"]
    assert f"{layout.CUDA_HOME}/bin/nvcc" not in planned().root.finish["files"]


def test_wheels_are_laid_in_one_order_whatever_the_locks_order_and_the_builder():
    def wheels(plan):
        return [part.name for part in plan.image if part.placement.how == "wheel"]

    order = wheels(planned())
    assert wheels(planned(packages=MAMBA.packages[::-1])) == order
    assert set(order[-len(MAMBA.sources) :]) == {source.name for source in MAMBA.sources}
    rendered = plan_steps(MAMBA, ["x86_64"]).folders["image"].documents["x86_64"]["parts"]
    assert [part["name"] for part in rendered if part["placement"][0] == "wheel"] == order
