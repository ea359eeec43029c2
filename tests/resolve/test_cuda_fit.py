"""`cuda` holds for torch and for NVIDIA's wheels."""

import logging

import pytest

from envkit.model.cuda import needed_driver, toolkit_of
from envkit.model.platforms import host_cpu
from envkit.model.requirement_chains import chains
from tests.helpers.index import wheel

CPU = host_cpu()


def torch(version, cuda):
    return wheel("torch", version, files={"torch/version.py": f"cuda = {cuda!r}\n"})


@pytest.fixture
def torches(index):
    index.add(wheel("numpy", "2.0"))
    builds = {"2.10.0": "12.8", "2.13.0": "13.0", "2.14.0": "13.0", "2.15.0": "13.2", "2.16.0": "13.2"}
    index.add(*(torch(version, cuda) for version, cuda in builds.items()), date="2026-01-01")


@pytest.fixture
def toolkit(index):
    for name in ("nvidia-cuda-nvcc", "nvidia-cuda-crt", "nvidia-nvjitlink", "nvidia-cuda-runtime"):
        index.add(*(wheel(name, version) for version in ("13.0.48", "13.0.88", "13.2.86", "13.5.79")))
    index.add(
        *(wheel("nvidia-cublas", version) for version in ("13.0.0.19", "13.1.1.3", "13.4.1.3", "13.11.0.59"))
    )
    return ["nvidia-cuda-nvcc", "nvidia-cuda-crt", "nvidia-nvjitlink", "nvidia-cuda-runtime", "nvidia-cublas"]


@pytest.mark.parametrize(
    ("cuda", "expected"),
    [
        ("13.2", "2.16.0"),
        ("13.0", "2.14.0"),
        ("12.8", "2.10.0"),
        ("13.1", "2.14.0"),
        ("12.9", "2.10.0"),
        ("12.6", "2.16.0"),
    ],
)
def test_an_unpinned_torch_is_the_newest_built_for_the_stacks_cuda(torches, resolve, cuda, expected):
    assert resolve(cuda=cuda, dependencies=["torch"]).python_versions(CPU)["torch"] == expected


def test_a_package_steps_back_with_torch_and_says_so(torches, index, resolve, caplog):
    index.add(*(wheel("vision", f"0.{n}", [f"torch==2.{n}.0"]) for n in (14, 16)), date="2026-01-02")
    with caplog.at_level(logging.INFO):
        lock = resolve(dependencies=["vision"])
    assert lock.python_versions(CPU) == {"numpy": "2.0", "torch": "2.14.0", "vision": "0.14"}
    assert "vision 0.14 in place of 0.16" in caplog.text
    assert chains(lock, CPU, "numpy") == [["vision", "torch", "numpy"]]


def test_a_package_does_not_go_back_years_to_suit_the_cuda(torches, index, resolve):
    index.add(wheel("server", "0.1", ["torch"]), date="2023-01-01")
    index.add(wheel("server", "9.0", ["torch==2.16.0"]), date="2026-01-02")
    versions = resolve(dependencies=["server"]).python_versions(CPU)
    assert (versions["server"], versions["torch"]) == ("9.0", "2.16.0")


def test_a_package_does_not_go_back_to_reach_a_newer_torch(torches, index, resolve):
    index.add(wheel("speech", "1.0", ["torch"]), wheel("speech", "2.0", ["torch==2.10.0"]), date="2026-01-02")
    versions = resolve(dependencies=["speech"]).python_versions(CPU)
    assert (versions["speech"], versions["torch"]) == ("2.0", "2.10.0")


def test_a_locked_torch_stays_while_cuda_stays(torches, resolve):
    old = resolve(dependencies=["torch==2.16.0"])
    assert resolve(old, dependencies=["torch"]).python_versions(CPU)["torch"] == "2.16.0"
    assert resolve(old, ["torch"], dependencies=["torch"]).python_versions(CPU)["torch"] == "2.14.0"


def test_changing_cuda_moves_the_locked_torch_and_toolkit(torches, toolkit, resolve):
    old = resolve(dependencies=["torch", "nvidia-cuda-nvcc"])
    versions = resolve(old, cuda="13.2", dependencies=["torch", "nvidia-cuda-nvcc"]).python_versions(CPU)
    assert (versions["torch"], versions["nvidia-cuda-nvcc"]) == ("2.16.0", "13.2.86")


def test_nvidias_wheels_come_from_the_stacks_toolkit(toolkit, index, resolve):
    index.add(wheel("plugin", "1.0", toolkit))
    versions = resolve(dependencies=["plugin"]).python_versions(CPU)
    assert versions == dict.fromkeys(toolkit, "13.0.88") | {"nvidia-cublas": "13.1.1.3", "plugin": "1.0"}
    assert needed_driver("13.0", versions.items()) == "580.65.06"


def test_a_wheel_that_must_be_newer_takes_its_group_to_the_nearest_toolkit(toolkit, index, resolve):
    index.add(wheel("tiles", "1.0", toolkit), wheel("tiles", "2.0", [*toolkit, "nvidia-cuda-nvcc>=13.2"]))
    versions = resolve(dependencies=["tiles"]).python_versions(CPU)
    assert versions == {
        "tiles": "2.0",
        "nvidia-cuda-nvcc": "13.2.86",
        "nvidia-cuda-crt": "13.2.86",
        "nvidia-nvjitlink": "13.2.86",
        "nvidia-cuda-runtime": "13.0.88",
        "nvidia-cublas": "13.1.1.3",
    }
    assert needed_driver("13.0", versions.items()) == "595.45.04"


def test_a_locked_wheel_of_a_later_toolkit_stays_until_it_is_upgraded(toolkit, resolve):
    name = "nvidia-nvjitlink"
    old = resolve(dependencies=[f"{name}==13.2.86"])
    assert resolve(old, dependencies=[name]).python_versions(CPU) == {name: "13.2.86"}
    assert resolve(old, [name], dependencies=[name]).python_versions(CPU) == {name: "13.0.88"}


@pytest.mark.parametrize(
    ("name", "version", "expected"),
    [
        ("nvidia-cublas", "13.1.1.3", "13.0"),
        ("nvidia-cublas-cu12", "12.8.4.1", "12.8"),
        ("nvidia-cusolver", "12.2.0.11", "13.2"),
        ("nvidia-cusolver-cu12", "11.7.5.82", "12.9"),
        ("nvidia-cuda-cccl", "13.3.5.0.6", "13.5"),
        ("nvidia-nvjitlink", "13.9.1", "13.9"),
        ("nvidia-nccl-cu13", "2.28.9", "None"),
        ("nvidia-ml-py", "13.620.70", "None"),
    ],
)
def test_a_wheels_toolkit_is_told_from_its_version(name, version, expected):
    assert str(toolkit_of(name, version)) == expected


@pytest.mark.parametrize(
    ("dependencies", "expected"),
    [
        (["torch==2.10.0", "torchaudio"], {"torch": "2.10.0", "torchaudio": "2.10.0"}),
        (["torch", "torchaudio", "torchcodec"], {"torchaudio": "2.10.0", "torchcodec": "0.10.0"}),
        (["torch", "torchcodec==0.7.0"], {"torch": "2.8.0"}),
        (["torch==2.8.0", "scatter"], {"scatter": "1.0+pt28cu128"}),
        (["torch", "scatter"], {"scatter": "1.0+pt210cu128"}),
    ],
)
def test_a_wheel_that_is_built_for_one_torch_follows_it(torches, index, resolve, dependencies, expected):
    index.add(torch("2.8.0", "12.8"), wheel("torchaudio", "2.10.0", ["torch==2.10.0"]))
    index.add(wheel("torchaudio", "2.11.0"), *(wheel("torchcodec", f"0.{n}.0") for n in (7, 10, 12)))
    index.add(*(wheel("scatter", f"1.0+pt{label}cu128") for label in (28, 29, 210)))
    assert resolve(cuda="12.8", dependencies=dependencies).python_versions(CPU).items() >= expected.items()


def test_a_package_goes_back_years_with_the_torch_that_an_old_cuda_asks_for(torches, index, resolve):
    index.add(torch("2.1.0", "12.1"), wheel("vision", "0.1", ["torch==2.1.0"]), date="2023-01-01")
    index.add(*(wheel("vision", f"0.{n}", [f"torch==2.{n}.0"]) for n in (13, 14, 16)), date="2026-01-02")
    versions = resolve(cuda="12.1", dependencies=["vision"]).python_versions(CPU)
    assert (versions["torch"], versions["vision"]) == ("2.1.0", "0.1")
