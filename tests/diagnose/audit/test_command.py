import os
import random
import shutil
import sys

import pytest

from envkit.diagnose.audit import facts
from envkit.diagnose.audit.policy import policy
from envkit.diagnose.causes import catalogue
from envkit.store import kinds
from tests.helpers import envkit, envkit_json
from tests.helpers.libraries import MODULE, PLAIN, other_cpu, summary, with_gpu_code, write


@pytest.fixture(autouse=True)
def _own_cache(cache, monkeypatch):
    monkeypatch.setenv("ENVKIT_CACHE_DIR", str(cache.config.cache_dir))


def test_an_error_gives_status_1_and_a_json_finding(venv):
    path = venv.library(MODULE, with_gpu_code("sm_80"))
    (finding,) = envkit_json("audit", venv.folder, "--gpu", "H100", status=1)["findings"]
    assert (finding["cause"], finding["severity"], finding["file"]) == ("no-kernel-image", "error", str(path))
    assert "Errors: 0" in envkit("audit", venv.site, "--gpu", "a100").stdout


def test_the_platform_and_driver_options_set_what_is_asked(venv):
    venv.library(MODULE, with_gpu_code("sm_80_ptx"))
    assert (
        "image-architecture"
        in envkit("audit", venv.folder, "--platform", other_cpu(venv.cpu), status=1).stdout
    )
    done = envkit("audit", venv.folder, "--gpu", "a100,h100", "--driver", "570.124.06", status=1)
    assert "driver for CUDA 12.8" in done.stdout


def test_targets_are_listed_with_cpu_alignment_and_gpu_code(venv):
    venv.library(MODULE, with_gpu_code("sm_80_ptx", "sm_90a"))
    (target,) = envkit_json("audit", venv.folder, "--list-targets")["targets"]
    assert (target["cpu"], target["alignment"]) == (venv.cpu, 65536)
    assert (target["cubins"], target["ptx"]) == (["sm_80", "sm_90a"], ["compute_80"])


def test_the_environment_that_runs_these_tests_has_no_errors():
    if sys.prefix == sys.base_prefix:
        pytest.skip("the tests run in no virtual environment")
    done = envkit("audit", sys.prefix)
    assert "Errors: 0" in done.stdout
    assert "Audited 0 " not in done.stderr


@pytest.mark.parametrize(
    ("arguments", "words"),
    [([], "no site-packages"), (["--gpu", "h1000"], "Unknown GPU"), (["--driver", "new"], "Unknown driver")],
)
def test_bad_input_is_refused(tmp_path, arguments, words):
    assert words in envkit("audit", tmp_path, *arguments, status=2).stderr


def test_the_base_interpreters_packages_count_when_the_environment_sees_them(venv, tmp_path):
    c10 = venv.library(tmp_path / "base/lib/python3.12/site-packages/torch/lib/libc10.so")
    venv.library(MODULE, PLAIN, needs=[c10])
    for setting, status in (("false", 1), ("true", 0)):
        write(
            venv.folder / "pyvenv.cfg",
            f"home = {tmp_path}/base/bin\ninclude-system-site-packages = {setting}\n",
        )
        envkit("audit", venv.folder, status=status)


def test_facts_are_read_once_and_again_when_the_file_changes_under_the_same_date(venv, monkeypatch):
    path, read, original = venv.library(MODULE, with_gpu_code("sm_80")), [], facts._read
    other = venv.library(venv.folder.parent / MODULE, with_gpu_code("sm_86"))
    os.utime(path, (1, 1))
    assert venv.audit("sm_80") == []
    monkeypatch.setattr(facts, "_read", lambda name: read.append(name) or original(name))
    assert venv.audit("sm_80") == read == []
    shutil.copyfile(other, path)
    os.utime(path, (1, 1))
    assert summary(venv.audit("sm_80")) == [("error", "no-kernel-image", MODULE)]


def test_a_damaged_cache_entry_is_replaced(venv, cache):
    venv.library(MODULE, "int lost(void); int f(void) { return lost(); }")
    before = venv.audit()
    for entry in cache.path(kinds.ELF_FACTS).iterdir():
        entry.write_bytes(entry.read_bytes()[:-8])
    assert venv.audit() == before != []


def test_a_library_that_is_cut_short_is_a_damaged_library(venv):
    path = venv.library(MODULE)
    for size in (2000, 40, 5):
        os.truncate(path, size)
        assert summary(venv.audit()) == [("error", "damaged-library", MODULE)]


def test_corrupt_files_give_findings_and_never_an_exception(venv):
    flags = ("-Wl,-z,max-page-size=4096", "-Wl,-z,noseparate-code", "-s")
    source = (
        with_gpu_code("sm_80_ptx")
        + "int puts(const char *), lost(void); int f(void) { return puts(0) + lost(); }"
    )
    whole, chance = venv.library(MODULE, source, *flags).read_bytes(), random.Random(5)
    for number in range(400):
        data = bytearray(whole)
        for _ in range(25):
            data[chance.randrange(4, len(data))] = chance.randrange(256)
        (venv.site / f"lib{number}.so").write_bytes(data)
    assert "damaged-library" in {finding.cause for finding in venv.audit("sm_90")}


def test_the_policy_names_only_causes_of_the_catalogue():
    rules = (*policy().missing, *policy().symbols, *policy().versions)
    assert {rule.cause for rule in rules} <= catalogue().keys()


def test_many_warnings_of_one_package_and_cause_are_cut_short_but_errors_are_not(venv):
    venv.library("codec/libcore.so")
    for letter in "abcde":
        venv.needing(f"codec/libplugin_{letter}.so", "libabsent.so")
        venv.needing(f"codec/{letter}{MODULE}", "libabsent.so")
    venv.record("codec", "codec")
    text = envkit("audit", venv.folder, status=1).stdout
    assert (text.count("warning ["), text.count("error [")) == (3, 5)
    assert "2 more of this cause in codec" in text and "Errors: 5, warnings: 5" in text
    assert len(envkit_json("audit", venv.folder, status=1)["findings"]) == 10
