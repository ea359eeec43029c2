"""The files in `fixtures/` are what real runs of the all-reduce printed, one line a node.

They are from NCCL 2.28.9 on one H200, where each rank had its own NCCL_HOSTID and so counted as a node. For
other networks than TCP, the tests rewrite those logs with the lines that NCCL and its plugin print there.
"""

from dataclasses import replace
from pathlib import Path

import pytest

from envkit.check import all_reduce
from envkit.check.checks import Selection
from envkit.cluster.check import Allocation, Step, _all_reduce
from envkit.model.config import Site

FIXTURES = Path(__file__).with_name("fixtures")
FELL_BACK = "nccl-fell-back-to-sockets"


def lines(name):
    return (FIXTURES / f"{name}.jsonl").read_text().splitlines()


@pytest.fixture
def judged(tmp_path, monkeypatch):
    """Has the check judge a recorded run. Returns the failures, and the network's report."""

    def judge(name, status=0):
        for number, line in enumerate(lines(name)):
            (tmp_path / f"{number}.out").write_text(f"all-reduce: {line}\n")
        nodes = tuple(f"node{number + 1}" for number in range(len(lines(name))))
        monkeypatch.setattr(Allocation, "run", lambda *_: Step(nodes, status, tmp_path, 1))
        checks, network = _all_reduce(Allocation(None, Site(), None, None, None, tmp_path, 1), nodes, 1, 1)
        return {
            (check.node, check.name, check.cause) for check in checks if check.status == "failed"
        }, network

    return judge


def test_sockets_pass_where_tcp_is_expected(judged):
    failed, network = judged("tcp")
    assert failed == set()
    assert (network.expected, network.used, network.gpudirect, network.bus_gbps) == (
        "tcp",
        "Socket",
        False,
        1.49,
    )


@pytest.mark.parametrize(
    ("run", "status", "used"), [("fell-back", 0, "Socket"), ("absent", 0, "Socket"), ("refused", 1, None)]
)
def test_missing_infiniband_fails_where_it_is_expected(judged, run, status, used):
    failed, network = judged(run, status)
    assert failed == {("node1", "network", FELL_BACK), ("node2", "network", FELL_BACK)}
    assert (network.expected, network.used) == ("infiniband", used)


def test_one_wrong_element_in_one_sum_fails_the_node_that_saw_it(judged):
    assert judged("wrong")[0] == {("node2", "all-reduce", "collective-wrong-result")}


def on(network, name, provider="", ending=""):
    result = all_reduce.read_result(lines("tcp")[0])
    log = result.ranks[0].log.replace("Using network Socket", f"Using network {name}")
    log = log.replace("via NET/Socket/0", f"via NET/{name}/0{ending}")
    log += f"NCCL INFO NET/OFI Selected Provider is {provider} (found 4 nics)\n" if provider else ""
    return replace(result, network=network, ranks=(replace(result.ranks[0], log=log),))


@pytest.mark.parametrize(
    ("result", "status", "gpudirect"),
    [
        (on("infiniband", "IB", ending="/GDRDMA"), "passed", True),
        (on("infiniband", "IBext_v8"), "passed", False),
        (on("slingshot", "AWS Libfabric", "cxi", "(1)/GDRDMA/Shared"), "passed", True),
        (on("efa", "Libfabric", "efa"), "passed", False),
        (on("slingshot", "AWS Libfabric", "tcp"), "failed", False),
        (on("slingshot", "IB"), "failed", False),
        (on("infiniband", ""), "failed", False),
    ],
)
def test_the_network_and_libfabrics_provider_must_both_be_the_expected_ones(result, status, gpudirect):
    network = all_reduce.summarise({"node": result})
    assert all_reduce.network_check(result, network, demanded=False).status == status
    assert network.gpudirect == gpudirect


@pytest.mark.parametrize(
    ("network", "changes", "causes"),
    [
        ("infiniband", {"locked_memory": 8 << 20}, ["memlock-limit-too-low"]),
        ("tcp", {"locked_memory": 8 << 20}, []),
        ("tcp", {"shared_memory": 64 << 20}, ["shm-too-small"]),
    ],
)
def test_too_little_locked_or_shared_memory_fails(network, changes, causes):
    checks = all_reduce.memory_checks(replace(on(network, "IB"), **changes))
    assert [check.cause for check in checks if check.status == "failed"] == causes


@pytest.mark.parametrize(("figure", "name"), [("link_gbps", "link speed"), ("tflops", "gpu speed")])
def test_a_node_that_is_much_slower_than_the_rest_is_named(figure, name):
    results = {f"node{n + 1}": all_reduce.read_result(line) for n, line in enumerate(lines("three"))}
    (rank,) = results["node2"].ranks
    results["node2"] = replace(
        results["node2"], ranks=(replace(rank, **{figure: getattr(rank, figure) / 5}),)
    )
    failed = [check for check in all_reduce.speed_checks(results) if check.status == "failed"]
    assert [(check.node, check.name, check.cause) for check in failed] == [("node2", name, "slow-node")]


def test_the_images_own_runner_is_not_asked_for_the_all_reduce():
    assert Selection(only=("all-reduce",)).arguments() == ["--only=gpu driver"]
    assert Selection(only=("all-reduce", "reduce")).arguments() == ["--only=reduce"]
