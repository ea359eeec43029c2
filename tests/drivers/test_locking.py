import pytest

from envkit import InputError, Stack
from envkit.diagnose.drivers import DriverNeeds, verdict
from envkit.model.lock import Use
from envkit.model.lock_file import read_lock
from envkit.model.platforms import CPUS
from tests.helpers import envkit
from tests.helpers.stacks import configured, define


def compat_of(path):
    lock = read_lock(path.with_suffix(".lock"))
    return [
        (package.path, lock.stack.compat_drivers[cpu])
        for cpu in CPUS
        for package in lock.select(Use.compat(cpu))
    ]


def test_each_cpu_gets_the_earliest_libraries_that_are_new_enough(for_565):
    assert sorted(compat_of(for_565)) == [
        (f"{subdir}/cuda-compat-impl-580.95.05-0.tar.bz2", "535 550 565 570 575")
        for subdir in ("linux-64", "linux-aarch64")
    ]


def test_relocking_keeps_them_with_no_network(for_565, channel):
    before = for_565.with_suffix(".lock").read_text()
    envkit("lock", for_565, env=channel | {"ENVKIT_OFFLINE": "1"})
    assert for_565.with_suffix(".lock").read_text() == before


def test_a_driver_for_the_same_cuda_gets_none(stack):
    assert compat_of(stack(driver="580.65.06")[0]) == []


def test_without_cuda_the_driver_chooses_it(stack):
    path, _ = stack(driver=565, cuda="")
    assert (read_lock(path.with_suffix(".lock")).stack.cuda, compat_of(path)) == ("12.6", [])


def test_a_driver_that_no_libraries_serve_is_refused_with_the_cuda_that_it_runs(stack):
    _, said = stack(driver="560", status=2)
    assert "[driver-too-old]" in said
    assert 'Set `cuda = "12.6"`' in said


def test_within_a_major_version_that_is_only_a_warning(stack):
    path, said = stack(cuda="13.2", driver="590")
    assert ("[ptx-unsupported-toolchain]" in said, compat_of(path)) == (True, [])


@pytest.mark.parametrize("driver", [565.57, "r565", "12.8"])
def test_what_is_no_drivers_version_is_refused(tmp_path, driver):
    path = define(tmp_path)
    path.write_text(f"{path.read_text()}driver = {driver!r}\n")
    with pytest.raises(InputError, match="driver: expected a driver version"):
        Stack.open(path)


def test_a_job_is_refused_before_the_queue_with_what_to_type(tmp_path, for_565):
    job = ("--site", "isambard", "--account", "A", "--", "true")
    said = envkit("job", "gh200", *job, status=2).stderr
    assert "[driver-too-old]" in said
    assert 'Add `driver = "565"`' in said
    done = envkit("job", for_565, *job)
    assert "#SBATCH" in done.stdout
    assert "driver 565" not in done.stderr
    envkit("job", "gh200", "--gpus-per-node=0", *job)
    envkit("job", "gh200", *job, env=configured(tmp_path, sites={"isambard": {"driver": 580}}))


@pytest.mark.parametrize(
    ("needs", "driver", "gpu", "severity"),
    [
        (DriverNeeds("13.0", "580.65.06"), "580.10", "NVIDIA H100", None),
        (DriverNeeds("12.8", "570.26"), "535.104.05", "NVIDIA H100", "warning"),
        (DriverNeeds("13.0", "595.45.04"), "580.95.05", "NVIDIA H100", "warning"),
        (DriverNeeds("12.8", "570.26"), "470.82.01", "NVIDIA A100", "error"),
        (DriverNeeds("13.0", "580.65.06", "535 565"), "565.57.01", "NVIDIA GH200", None),
        (DriverNeeds("13.0", "580.65.06", "535 565"), "560.28.03", "NVIDIA GH200", "error"),
        (DriverNeeds("13.0", "580.65.06", "535 565"), "565.57.01", "NVIDIA GeForce RTX 4090", "error"),
        (DriverNeeds(""), "565.57.01", "NVIDIA H100", None),
    ],
)
def test_the_verdict(needs, driver, gpu, severity):
    found = verdict(needs, driver, gpus=[gpu])
    assert (found and found.severity) == severity
