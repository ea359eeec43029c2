"""The manual's way to take a prebuilt flash-attn, on a stand-in for the index that has one."""

import pytest

from envkit.diagnose.refusals.cuda_faults import family_faults
from envkit.diagnose.refusals.torch_builds import label_faults
from envkit.model.lock import Use
from envkit.model.platforms import host_cpu
from tests.helpers.index import running_index, wheel


@pytest.mark.parametrize(
    ("label", "causes"),
    [
        ("cu.13.0.torch.2.11", []),
        ("cu.13.0.torch.2.10", ["torch-abi-mismatch"]),
        ("cu.12.8.torch.2.11", ["wheel-built-for-other-cuda-major"]),
        ("cu12torch2.8cxx11abitrue", ["torch-abi-mismatch", "wheel-built-for-other-cuda-major"]),
    ],
)
def test_a_wheel_for_another_torch_or_cuda_is_refused(resolve, label, causes):
    with running_index() as prebuilt:
        prebuilt.add(wheel("flash-attn", f"2.8.3+{label}"))
        lock = resolve(
            dependencies=[f"flash-attn==2.8.3+{label}"],
            index=[{"name": "prebuilt", "url": prebuilt.url, "explicit": True}],
            sources={"flash-attn": {"index": "prebuilt"}},
        )
    faults = [*label_faults(lock.select(Use.image(host_cpu())), "2.11.0")]
    faults += family_faults(lock.python_versions(host_cpu()), "13.0", lambda name, major: False)
    assert [fault.cause for fault in faults] == causes
