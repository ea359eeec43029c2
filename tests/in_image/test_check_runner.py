import json
import os
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path
from xml.etree import ElementTree

import pytest

from envkit.check.check_report import junit, read_report
from envkit.in_image.common.gpu_targets import runs_on
from envkit.plan.image import check_runner
from tests.helpers.stacks import write_files
from tests.helpers.stand_in_driver import stand_in_driver


@pytest.fixture(scope="module")
def driver(tmp_path_factory):
    return stand_in_driver(tmp_path_factory.mktemp("driver"))


@pytest.fixture
def check(tmp_path, driver):
    """Runs a lone copy of the runner, with only the standard library and `site/` in reach."""
    (runner := tmp_path / "check_runner.py").write_text(check_runner())

    def run(source, *arguments, status, info=None, site=None, env=None):
        for name, text in (site or {}).items():
            (tmp_path / "site" / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / "site" / name).write_text(text)
        (tmp_path / "checks.py").write_text(textwrap.dedent(source))
        described = {"cuda": "13.0", "gpus": ["sm_90"], "checks": {"pkg": "/checks.py"} if source else {}}
        (tmp_path / "image.json").write_text(json.dumps(described | (info or {})))
        variables = {"PYTHONPATH": str(tmp_path / "site"), "LD_LIBRARY_PATH": str(driver)} | (env or {})
        argv = [sys.executable, "-S", runner, "--info", tmp_path / "image.json", "--root", tmp_path, "--json"]
        done = subprocess.run([*argv, *arguments], env=os.environ | variables, capture_output=True, text=True)
        assert done.returncode == status, done.stdout + done.stderr
        if status == 2:
            return done.stderr
        (tmp_path / "report.json").write_text(done.stdout)
        return {result.name: result for result in read_report(tmp_path / "report.json").checks}

    return run


def distribution(name, *files):
    record = "".join(f"{file},,\n" for file in files)
    return {f"{name}-1.dist-info/METADATA": f"Name: {name}\n", f"{name}-1.dist-info/RECORD": record}


def test_a_check_file_can_import_the_helper_that_compares_with_torch(check):
    source = """
        from envkit_helpers import compare
        def cpu_compares(): compare(abs, abs, [], 0.1)
    """
    assert "No module named 'torch'" in check(source, "--no-gpu", status=1)["pkg: cpu_compares"].detail


def test_each_way_of_going_wrong_is_one_failure_and_the_rest_still_run(check):
    source = """
        import os, sys, time
        def cpu_crashes(): os.abort()
        def cpu_raises(): assert 1 == 2, "sums differ"
        def cpu_leaves_quietly(): os._exit(0)
        def cpu_exits(): sys.exit(0)
        def cpu_returns_false(): return False
        async def cpu_never_awaited(): pass
        def cpu_fine(): return f"{len(os.listdir())} files here"
        def helper(): raise SystemError
    """
    results = check(source, "--no-gpu", status=1, env={"PYTHONOPTIMIZE": "1"})
    passed = {name: result.detail for name, result in results.items() if result.status == "passed"}
    assert passed == {"pkg: cpu_fine": "0 files here"}
    assert sum(result.status == "failed" for result in results.values()) == 6
    assert "signal 6" in results["pkg: cpu_crashes"].detail
    assert results["pkg: cpu_raises"].detail == "AssertionError: sums differ"


def test_a_check_past_its_limit_is_killed_with_what_it_started(check):
    source = """
        import subprocess
        def cpu_hangs():
            child = subprocess.Popen(["sleep", "600"])
            print(child.pid, flush=True)
            child.wait()
    """
    result = check(source, "--no-gpu", "--timeout=1.5", status=1)["pkg: cpu_hangs"]
    assert "time limit" in result.detail
    left = Path(f"/proc/{int(result.output)}/cmdline")
    assert not left.exists() or left.read_text() == ""


def test_without_a_gpu_the_status_is_3_and_the_drivers_error_is_given(check):
    source = "def gpu_kernel(): pass\ndef cpu_fine(): pass"
    results = check(source, status=3, env={"DRIVER_ERROR": "803"})
    assert results["pkg: cpu_fine"].status == "passed"
    assert results["pkg: gpu_kernel"].status == "skipped"
    assert "803 CUDA_ERROR_SYSTEM_DRIVER_MISMATCH" in results["pkg: gpu_kernel"].detail
    assert results["pkg: gpu_kernel"].cause == "driver-library-kernel-mismatch"
    assert "signal" in check(source, status=3, env={"DRIVER_CRASHES": "1"})["pkg: gpu_kernel"].detail
    assert check(source, "--no-gpu", status=0)["pkg: gpu_kernel"].status == "skipped"


def test_an_image_with_no_gpu_check_of_its_own_does_not_pass_without_a_gpu(check):
    assert check("", status=3, env={"DRIVER_GPUS": "0"})["gpu driver"].status == "skipped"


def test_a_gpu_check_that_skips_itself_is_no_pass(check, tmp_path):
    source = "import unittest\ndef gpu_fp8(): raise unittest.SkipTest('needs FP8')"
    assert check(source, status=3)["pkg: gpu_fp8"].detail == "needs FP8"
    suite = ElementTree.fromstring(junit(read_report(tmp_path / "report.json"), "image"))[0]
    assert (suite.get("errors"), suite.get("skipped")) == ("1", "0")


def test_a_two_gpu_check_applies_only_with_two_gpus(check):
    source = "def gpu2_exchange(): raise RuntimeError"
    assert check(source, status=0)["pkg: gpu2_exchange"].status == "skipped"
    assert check(source, status=1, env={"DRIVER_GPUS": "2"})["pkg: gpu2_exchange"].status == "failed"


@pytest.mark.parametrize(
    ("gpus", "env", "cause"),
    [(["sm_80"], {}, "no-kernel-image"), (["sm_90"], {"DRIVER_CUDA": "12080"}, "driver-too-old")],
)
def test_an_image_that_does_not_fit_the_gpu_fails_with_its_cause(check, gpus, env, cause):
    info = {"gpus": gpus, "compiled": ["ext"]}
    result = check("", status=1, info=info, site=distribution("ext"), env=env)["gpu driver"]
    assert (result.status, result.cause) == ("failed", cause)
    assert result.remedy


@pytest.mark.parametrize(
    ("target", "runs", "fails"),
    [
        ("sm_80", 86, 90),
        ("sm_86", 89, 80),
        ("sm_80+ptx", 90, 75),
        ("sm_100a", 100, 103),
        ("sm_100f", 103, 120),
    ],
)
def test_code_runs_only_on_the_gpus_that_its_target_covers(target, runs, fails):
    assert runs_on(target, runs)
    assert not runs_on(target, fails)


def test_a_compiled_distributions_modules_are_imported_once_each_after_torch(check):
    after_torch = "import sys; assert 'torch' in sys.modules"
    files = {"ext/__init__.py": after_torch, "lone.py": after_torch, "tests/test_x.py": "", "libhelp.so": ""}
    files["ext_cuda.abi3.so"] = "not a library"
    site = files | distribution("ext", *files) | {"torch.py": ""}
    info = {"imports": ["ext", "json"], "compiled": ["ext", "absent"]}
    results = check("", "--no-gpu", status=1, info=info, site=site)
    assert {name: result.status for name, result in results.items() if not result.gpu} == {
        **dict.fromkeys(["import torch", "import ext", "import json", "import lone"], "passed"),
        **dict.fromkeys(["import ext_cuda", "absent"], "failed"),
    }


@pytest.mark.parametrize(
    "lock", ['format = 2\nrequested = { deb = ["x"], wheel = ["a-b", "ns-c", "elsewhere"] }', "format = 1"]
)
def test_each_direct_dependency_is_imported(check, tmp_path, lock):
    site = dict.fromkeys(["a_b/__init__.py", "ns/c/__init__.py"], "import not_there") | {
        "extra.py": "",
        "dep.py": "",
    }
    site |= distribution("a_b", "a_b/__init__.py", "extra.py") | distribution("ns_c", "ns/c/__init__.py")
    site |= distribution("dep", "dep.py") | {"a_b-1.dist-info/METADATA": "Name: a-b\nRequires-Dist: dep>1\n"}
    write_files(tmp_path, {"opt/envkit/stack.lock": lock + "\n"})
    results = check("", "--no-gpu", status=1, site=site)
    assert {it.name: it.status for it in results.values() if not it.gpu} == {
        "import a_b": "failed",
        "import ns.c": "failed",
    }


def test_a_library_that_is_no_python_module_is_not_imported(check, tmp_path, driver):
    (tmp_path / "site").mkdir()
    shutil.copy(driver / "libcuda.so.1", tmp_path / "site/ext_ops.abi3.so")
    site = distribution("ext", "ext.py", "ext_ops.abi3.so") | {"ext.py": ""}
    assert list(check("", "--no-gpu", status=0, info={"compiled": ["ext"]}, site=site)) == [
        "import ext",
        "gpu driver",
    ]


def test_it_never_passes_having_run_nothing(check):
    assert check("", "--no-gpu", status=0)["python"].status == "passed"
    assert "Leave out --no-gpu" in check("def gpu_kernel(): pass", "--no-gpu", "--only=kernel", status=2)
    check("import unittest\ndef cpu_skips(): raise unittest.SkipTest", "--no-gpu", status=3)


def test_a_torch_that_crashes_on_import_does_not_end_the_runner(check):
    results = check("def cpu_fine(): pass", "--no-gpu", status=1, site={"torch.py": "import os; os.abort()"})
    assert (results["import torch"].status, results["pkg: cpu_fine"].status) == ("failed", "passed")


def test_an_import_that_needs_the_driver_gets_the_stub_and_says_so(check, tmp_path, driver):
    if "libcuda.so.1" in subprocess.run(["/sbin/ldconfig", "-p"], capture_output=True, text=True).stdout:
        pytest.skip("this machine has a real driver")
    site = {"ext.py": "import ctypes; ctypes.CDLL('libcuda.so.1')"}
    options = {"info": {"imports": ["ext", "json"]}, "site": site, "env": {"LD_LIBRARY_PATH": ""}}
    assert check("", "--no-gpu", status=1, **options)["import ext"].cause == "gpu-not-passed-to-container"
    (tmp_path / "opt/envkit/stubs").mkdir(parents=True)
    shutil.copy(driver / "libcuda.so.1", tmp_path / "opt/envkit/stubs/libcuda.so")
    results = check("", "--no-gpu", status=0, **options)
    assert "stub" in results["import ext"].detail
    assert results["import json"].detail == ""


@pytest.mark.parametrize("source", ["def cpu_broken(:", "def test_misnamed(): pass"])
def test_a_file_that_yields_no_check_fails(check, source):
    assert check(source, "--no-gpu", status=1)["pkg"].status == "failed"


def test_only_selects_and_refuses_a_pattern_that_matches_nothing(check):
    source = "def cpu_one(): pass\ndef cpu_two(): raise SystemError"
    assert list(check(source, "--only", "pkg*one", status=0)) == ["pkg: cpu_one"]
    assert "pkg: cpu_two" in check(source, "--only", "three", status=2)


def test_a_description_of_a_later_format_is_refused(check):
    assert "format 1" in check("", status=2, info={"format": 2})


def test_junit_stays_well_formed_whatever_a_check_prints(check, tmp_path):
    check(r"def cpu_loud(): print('\x1b[31m<&\0'); raise ValueError('a < b')", "--no-gpu", status=1)
    suite = ElementTree.fromstring(junit(read_report(tmp_path / "report.json"), "image"))[0]
    assert [suite.get(key) for key in ("tests", "failures", "skipped")] == ["2", "1", "1"]
    assert suite.find("testcase/failure").get("message") == "ValueError: a < b"
