import os
import platform
from dataclasses import replace

import pytest

from envkit.diagnose.doctor.compression import compression_findings
from envkit.diagnose.doctor.fit import fit_findings
from envkit.diagnose.doctor.needs import Needs
from envkit.diagnose.doctor.nvidia import Gpu, Nvidia
from tests.helpers.jobs import add_fabric, add_plugin
from tests.helpers.libraries import write

FELL_BACK = "nccl-fell-back-to-sockets"


def network_findings(report):
    causes = (FELL_BACK, "host-libs-need-newer-glibc", "wheel-built-for-other-cuda-major")
    return {found.cause: found.message for found in report.findings if found.cause in causes}


@pytest.mark.parametrize(
    ("cards", "kind", "described"),
    [
        ([], "none", "none"),
        (["infiniband"], "infiniband", "1 x InfiniBand 200 Gb/sec"),
        (["roce"], "roce", "1 x RoCE 200 Gb/sec"),
        (["efa"], "efa", "1 x EFA 200 Gb/sec"),
        (["roce", "slingshot"], "slingshot", "1 x Slingshot, 1 x RoCE 200 Gb/sec"),
    ],
)
def test_the_fabric_is_read_from_sysfs(node, cards, kind, described):
    for card in cards:
        add_fabric(node.top, card)
    report = node.report()
    assert (report.host.fabric.kind, report.host.fabric.describe()) == (kind, described)
    assert list(network_findings(report)) == ([FELL_BACK] if kind in ("efa", "slingshot") else [])


def test_a_port_that_is_down_is_no_fabric_and_is_reported(node):
    add_fabric(node.top, "infiniband", "1: DOWN")
    report = node.report()
    assert report.host.fabric.kind == "none"
    assert "1 x InfiniBand down" in network_findings(report)[FELL_BACK]


def test_a_minimal_image_lacks_the_libraries_for_infiniband(node):
    add_fabric(node.top, "infiniband")
    assert network_findings(node.report("hello-cuda")) == {}
    assert "libibverbs" in network_findings(node.report("hello-cuda-slim"))[FELL_BACK]


def test_the_hosts_plugin_is_judged_against_the_stacks_glibc_and_cuda(node):
    add_fabric(node.top, "slingshot")
    node.patch.setenv("LD_LIBRARY_PATH", str(add_plugin(node.top / "site", glibc="2.38", cudart=12)))
    found = network_findings(node.report(node.stack()))
    assert "libfabric.so.1 needs glibc 2.38, and the image has 2.36" in found["host-libs-need-newer-glibc"]
    assert 'Set cuda = "12.9"' in found["wheel-built-for-other-cuda-major"]
    assert network_findings(node.report(node.stack(cuda="12.9", more='debian = "trixie"'))) == {}


@pytest.mark.parametrize(
    ("program", "version", "kernel", "config", "severities"),
    [
        ("apptainer", "apptainer version 1.4.5-1.el9", "5.14.0-1.el9", "", []),
        ("apptainer", "apptainer version 1.3.6", "6.1.0", "", ["error"]),
        ("singularity", "singularity-ce version 4.2.1", "6.1.0", "", ["error"]),
        ("singularity", "apptainer version 1.4.0", "4.18.0-513.el8_9.x86_64", "", ["warning"]),
        ("apptainer", "apptainer version 1.4.5", "6.1.0", "CONFIG_SQUASHFS=m\n", ["warning"]),
        ("apptainer", "apptainer version 1.4.5", "6.6.1-1.el8.elrepo", "CONFIG_SQUASHFS_ZSTD=y\n", []),
    ],
)
def test_zstd_is_reported_where_the_runtime_or_the_kernel_cannot_read_it(
    node, program, version, kernel, config, severities
):
    host = replace(node.report().host, kernel=kernel)
    node.program(program, f"echo {version}")
    write(node.top / f"boot/config-{kernel}", config)
    node.patch.setenv("PATH", os.fspath(node.top / "bin"))
    assert [found.severity for found in compression_findings("zstd", host, node.top)] == severities
    assert list(compression_findings("gzip", host, node.top)) == []


@pytest.mark.parametrize(
    ("more", "capability", "expected"),
    [
        ({"driver": "590"}, "8.0", [("ptx-unsupported-toolchain", "warning")]),
        ({"driver": "580"}, "8.0", []),
        ({"trimmed": True}, "8.0", []),
        ({"trimmed": True}, "8.6", [("no-kernel-image", "warning")]),
        ({"trimmed": True}, "9.0", [("no-kernel-image", "error")]),
    ],
)
def test_the_locks_own_driver_and_a_trimmed_images_gpus_count(more, capability, expected):
    needs = Needs((platform.machine(),), "13.0", ("sm_80",), compiles=False, **more)
    nvidia = Nvidia("580.95.05", gpus=(Gpu("a GPU", capability),))
    found = fit_findings(needs, platform.machine(), nvidia)
    assert [(finding.cause, finding.severity) for finding in found] == expected
