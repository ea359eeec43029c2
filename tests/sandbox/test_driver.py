import shutil

import pytest

from envkit.in_image.common.driver import find_driver
from tests.helpers.stand_in_driver import stand_in_driver


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    folder = stand_in_driver(tmp_path_factory.mktemp("nvidia") / "lib64")
    for name in ("libnvidia-ml.so.1", "libGLdispatch.so.0", "libc.so.6", "libcudart.so.13"):
        shutil.copy(folder / "libcuda.so.1", folder / name)
    return folder


def test_only_the_drivers_compute_libraries_are_taken(installed):
    driver = find_driver([installed])
    assert set(driver.libraries) == {
        "libcuda.so",
        "libcuda.so.1",
        "libcuda.so.580.65.06",
        "libnvidia-ml.so.1",
    }
    assert driver.version == "580.65.06"


def test_stubs_broken_links_and_other_cpus_libraries_are_passed_over(installed, tmp_path):
    real = (installed / "libcuda.so.1").read_bytes()
    decoys = {
        "stubs": real,
        "small": real[:60_000],
        "i386": real[:18] + b"\3\0" + real[20:],
        "dangling": None,
    }
    for name, content in decoys.items():
        (tmp_path / name).mkdir()
        path = tmp_path / name / "libcuda.so.1"
        path.write_bytes(content) if content else path.symlink_to("gone")
    folders = [tmp_path / name for name in decoys]
    assert find_driver(folders) is None
    assert find_driver([*folders, installed]).libcuda.parent == installed


def test_a_compatibility_folder_wins_and_the_system_supplies_the_rest(installed, tmp_path):
    compat = stand_in_driver(tmp_path / "compat")
    driver = find_driver([compat, installed])
    assert (driver.libcuda.parent, driver.libraries["libnvidia-ml.so.1"].parent) == (compat, installed)
