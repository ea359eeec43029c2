import pytest

from envkit.diagnose.doctor.nvidia import Gpu
from envkit.diagnose.doctor.quick import quick_findings
from envkit.model.image_info import ImageInfo
from envkit.model.platforms import CPUS, host_cpu
from envkit.support.errors import InputError
from tests.helpers.libcuda import A100, H100, V100, load_module, shared_library

OTHER_CPU = next(cpu for cpu in CPUS if cpu != host_cpu())
B200, L40 = ("NVIDIA B200", 10, 0), ("NVIDIA L40S", 8, 9)


def quick(node, **changes):
    fields = {"platform": host_cpu(), "cuda": "13.0", "gpus": ("sm_90",), "compiled": ("ext",)} | changes
    info = ImageInfo(id="0" * 12, lock_digest="0" * 64, python="3.12.0", **fields)
    return [(found.cause, found.severity) for found in quick_findings(info, node.top)]


def test_a_healthy_node_is_described_and_has_no_findings(node):
    folder = node.driver(gpus=[H100, H100])
    nvidia = node.report().host.nvidia
    assert (nvidia.kernel_module, nvidia.library_version, nvidia.cuda) == ("580.95.05", "580.95.05", "13.0")
    assert nvidia.library == folder / "libcuda.so.580.95.05"
    assert nvidia.gpus == (Gpu("NVIDIA H100 80GB HBM3", "9.0", 80 << 30),) * 2
    assert node.findings(node.stack()) == quick(node) == []


def test_a_driver_of_an_older_major_is_too_old_unless_the_stack_allows_it(node):
    node.driver("570.124.06", 12080)
    assert node.findings(node.stack("13.0")) == quick(node) == [("driver-too-old", "error")]
    assert node.findings(node.stack("12.8")) == []
    assert node.findings(node.stack(more='allow = ["driver-too-old"]')) == [("driver-too-old", "warning")]


def test_the_images_own_compatibility_libraries_count_on_the_branches_that_they_serve(node):
    node.driver("565.57.01", 12070)
    assert node.findings(node.stack(more='driver = "565"')) == []
    assert quick(node, env={"ENVKIT_COMPAT_DRIVERS": "535 565"}) == []
    assert quick(node, env={"ENVKIT_COMPAT_DRIVERS": "535 570"}) == [("driver-too-old", "error")]


def test_minor_version_compatibility_serves_compiled_kernels_but_not_ptx(node):
    node.driver("535.104.05", 12020)
    assert node.findings(node.stack("12.9")) == [("ptx-unsupported-toolchain", "warning")]
    assert node.findings(node.stack("12.9", ["sm_80+ptx"]))[0] == ("ptx-unsupported-toolchain", "error")
    assert node.findings(node.stack("12.2", ["sm_80+ptx"])) == []


def test_forward_compatibility_lets_an_old_module_run_a_new_major(node):
    node.driver("580.95.05", module="535.104.05", folder="cuda/compat")
    assert node.findings(node.stack("13.0")) == quick(node) == []
    assert node.report().host.forward_compatibility


@pytest.mark.parametrize(
    ("module", "folder", "status"),
    [("580.65.06", "lib", "803"), ("590.44.01", "compat", "803"), ("535.104.05", "lib", "804")],
)
def test_a_libcuda_that_does_not_belong_to_the_kernel_module(node, module, folder, status):
    node.driver("580.95.05", module=module, folder=folder, status=status)
    assert node.findings(node.stack()) == quick(node) == [("driver-library-kernel-mismatch", "error")]


def test_a_stub_in_place_of_the_driver(node):
    source = "int cuInit(int f) { return 34; } int cuDriverGetVersion(int *v) { return 34; }"
    node.patch.setenv("LD_LIBRARY_PATH", str(shared_library(node.top / "stubs/libcuda.so.1", source).parent))
    assert node.findings() == [("driver-library-kernel-mismatch", "error")]


@pytest.mark.parametrize(
    ("gpu", "target", "runs"),
    [
        (H100, "sm_80", False),
        (H100, "sm_80+ptx", True),
        (H100, "sm_90a", True),
        (H100, "sm_100+ptx", False),
        (L40, "sm_80", True),
        (A100, "sm_86", False),
        (B200, "sm_90a+ptx", False),
        (B200, "sm_100f", True),
        (V100, "sm_70", False),
    ],
)
def test_the_gpu_must_be_one_that_the_stack_has_code_for(node, gpu, target, runs):
    node.driver(gpus=[gpu])
    expected = [] if runs else [("no-kernel-image", "error")]
    assert node.findings(node.stack(gpus=[target])) == quick(node, gpus=(target,)) == expected


def test_another_gpu_is_only_a_warning_for_an_image_that_compiled_nothing(node):
    node.driver(gpus=[A100])
    assert quick(node, compiled=()) == [("no-kernel-image", "warning")]


def test_an_image_for_the_other_cpu(node):
    node.driver()
    expected = [("image-architecture-mismatch", "error")]
    assert node.findings(node.stack(platforms=[OTHER_CPU])) == quick(node, platform=OTHER_CPU) == expected


def test_no_gpu_is_an_error_only_for_a_stack(node):
    load_module(node.top)
    assert node.findings(node.stack()) == [("gpu-not-passed-to-container", "error")]
    assert node.findings() == [("gpu-not-passed-to-container", "warning")]
    assert quick(node) == []


@pytest.mark.parametrize(
    ("status", "words"),
    [("100", "CUDA_VISIBLE_DEVICES is ''"), ("802", "error 802"), ("*(int *)0", "crashed")],
)
def test_a_driver_that_does_not_start_is_reported(node, status, words):
    node.driver(status=status)
    error = node.report(node.stack()).findings[0]
    assert (error.cause, error.severity) == ("gpu-not-passed-to-container", "error")
    assert words in error.message


def test_nvidia_smi_names_the_gpus_when_the_driver_will_not(node):
    node.program("nvidia-smi", "echo 'NVIDIA GH200 480GB, 9.0, 97871, 550.90.07'")
    nvidia = node.report().host.nvidia
    assert (nvidia.gpus, nvidia.cuda) == ((Gpu("NVIDIA GH200 480GB", "9.0", 97871 << 20),), "12.4")


def test_only_the_shipped_stacks_that_suit_the_driver_are_named(node):
    node.driver("570.124.06", 12080)
    expected = {"x86_64": "h100-cu128", "aarch64": "gh200-cu129"}[host_cpu()]
    assert {expected, "h100", "gh200", "hello-cuda"} & {*node.report().stacks} == {expected}


def test_variant_properties_follow_the_driver_and_the_highest_gpu(node):
    assert node.report().variants == {"nvidia": {}}
    node.driver("570.124.06", 12080, gpus=[A100, ("NVIDIA A40", 8, 6)])
    features = node.report().variants["nvidia"]
    assert features["cuda_version_lower_bound"][:2] == ["12.8", "12.7"]
    assert features["cuda_version_upper_bound"][-1] == "12.9"
    assert features["sm_arch"] == [*(f"8{minor}_real" for minor in range(6, -1, -1)), "80_virtual"]


def test_the_providers_variables_override_the_host(node):
    node.patch.setenv("NV_VARIANT_PROVIDER_FORCE_CUDA_DRIVER_VERSION", "13.1")
    assert list(node.report().variants["nvidia"]) == ["cuda_version_lower_bound", "cuda_version_upper_bound"]
    node.patch.setenv("NV_VARIANT_PROVIDER_FORCE_SM_ARCH", "9.0")
    features = node.report().variants["nvidia"]
    assert (features["cuda_version_lower_bound"][0], features["sm_arch"]) == (
        "13.1",
        ["90_real", "90_virtual"],
    )
    node.patch.setenv("NV_VARIANT_PROVIDER_FORCE_SM_ARCH", "hopper")
    with pytest.raises(InputError, match="FORCE_SM_ARCH is 'hopper'"):
        node.report()
