"""Failures that have nothing to do with CUDA, and logs whose cause is not known."""

import io
import shutil
import subprocess
import sys

import pytest

from envkit.diagnose.explain import diagnose_stream, lines
from tests.helpers import envkit, envkit_json, unavailable


def diagnose(log):
    return diagnose_stream(io.BytesIO(log.encode()))


def causes(log):
    return [found.cause for found in diagnose(log).causes]


def output(*command):
    return subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True).stdout


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("import not_in_any_image", "package-not-installed"),
        ("import socket; socket.socket(socket.AF_UNIX).bind('/tmp/' + 'x' * 200)", "socket-path-too-long"),
        ("import pwd; pwd.getpwuid(987654)", "uid-has-no-passwd-entry"),
        ("open('/dev/full', 'wb', 0).write(b'x')", "disk-full"),
        ("import ctypes; ctypes.CDLL('libnotthere.so.1')", "missing-shared-library"),
        ("import ctypes; ctypes.CDLL('libc.so.6').not_there", "undefined-symbol"),
        (
            "import resource as r; r.setrlimit(r.RLIMIT_NOFILE, (3, 3)); open('/dev/null')",
            "too-many-open-files",
        ),
    ],
)
def test_a_provoked_failure_is_named(code, cause):
    assert causes(output(sys.executable, "-c", code)) == [cause]


def test_apptainers_own_words_are_understood(tmp_path):
    if not shutil.which("apptainer"):
        unavailable("apptainer")
    assert causes(output("apptainer", "exec", tmp_path / "gone.sif", "true")) == ["image-not-found"]
    (tmp_path / "text.sif").write_text("not an image" * 400)
    assert causes(output("apptainer", "exec", tmp_path / "text.sif", "true")) == ["container-start-failed"]


ENDED = "slurmstepd: error: *** JOB 7 ON n1 CANCELLED AT 2026-01-02T03:04:05 {}***"
PYXIS = "slurmstepd: error: pyxis:     {}\nslurmstepd: error: pyxis: couldn't start container"


@pytest.mark.parametrize(
    ("log", "cause"),
    [
        (ENDED.format(""), "job-cancelled"),
        (ENDED.format("DUE TO TIME LIMIT "), "job-time-limit"),
        (ENDED.format("DUE TO PREEMPTION "), "job-preempted-or-requeued"),
        (ENDED.format("DUE TO NODE FAILURE, SEE SLURMCTLD LOG FOR DETAILS "), "node-failed"),
        (
            "sbatch: error: Batch job submission failed: Invalid qos specification",
            "scheduler-request-cannot-be-met",
        ),
        (
            "srun: error: Task launch for StepId=3.0 failed on node n2: Invalid job credential",
            "scheduler-fault",
        ),
        ("slurmstepd: error: execve(): trian: No such file or directory", "command-not-found"),
        (
            PYXIS.format("mkdir: cannot create directory '/raid/cache': Permission denied"),
            "enroot-folder-unwritable",
        ),
        (
            PYXIS.format("[ERROR] URL https://r.example/v2/a/manifests/1 returned error code: 404"),
            "image-not-found",
        ),
        (PYXIS.format("[ERROR] something new"), "container-start-failed"),
        ("ConnectionError: Could not find any running Ray instance.", "ray-cluster-unreachable"),
        (
            "Error: No available node types can fulfill resource request {'GPU': 9}",
            "ray-resources-unavailable",
        ),
        ("ActorDiedError: The actor died unexpectedly before finishing this task.", "ray-worker-died"),
    ],
)
def test_what_schedulers_and_runtimes_say_is_named(log, cause):
    assert causes(log) == [cause]


def test_a_general_cause_gives_way_to_a_particular_one():
    died = "ActorDiedError: The actor died unexpectedly before finishing this task.\n"
    assert causes(died + "torch.OutOfMemoryError: CUDA out of memory.") == ["gpu-out-of-memory"]


TRACEBACK = (
    'Traceback (most recent call last):\n  File "a.py", line 1\n    raise KeyError(name)\nKeyError: 4\n'
)
EXIT = "srun: error: n2: task 3: Exited with exit code 1\n"


def labelled(label, text):
    return "".join(f"{label}{line}\n" for line in text.splitlines())


@pytest.mark.parametrize(
    ("log", "expected"),
    [
        ("ERROR:loader:skipping a shard\n" + TRACEBACK, (None, None, "KeyError: 4")),
        (labelled("3: ", TRACEBACK) + EXIT, (3, "n2", "3: KeyError: 4")),
        ("ValueError: handled\n" + labelled("[rank5]: ", TRACEBACK), (5, None, "[rank5]: KeyError: 4")),
        ("3: train.py: error: unrecognized arguments: -x\n" + EXIT, (3, "n2", "3: train.py: error: unrec")),
        (
            "cc -Werror a.c\na.c:1:1: error: expected ';'\nmake: *** [a] Error 1",
            (None, None, "a.c:1:1: error"),
        ),
        ("step 1\n" + EXIT, (3, "n2", "srun: error")),
        ("[ERROR] the dataset is empty", (None, None, "[ERROR]")),
    ],
)
def test_with_no_known_cause_the_first_real_error_is_shown_with_its_rank(log, expected):
    error = diagnose(log).first_error
    assert (error.rank, error.node, error.line[: len(expected[2])]) == expected


def test_the_command_prints_the_first_error_or_says_that_there_is_none():
    assert "4 | KeyError: 4" in envkit("explain", "-", input=TRACEBACK).stdout
    assert envkit_json("explain", "-", input=TRACEBACK)["first_error"]["line_number"] == 4
    assert "no error" in diagnose("relative error: 0.1\nUserWarning: error: old\nstep 2").text()


def test_a_node_is_found_where_slurm_does_not_put_it_in_its_daemons_name():
    log = "1: slurmstepd: error: StepId=2.0 exceeded memory limit (2 > 1), being killed\n"
    log += "0: slurmstepd: error: *** STEP 2.0 ON n1 CANCELLED AT 2026-01-02T03:04:05 ***\n"
    first = diagnose(log + "srun: error: n1: task 0: Killed\nsrun: error: n2: task 1: Killed").first_failure
    assert (first.rank, first.node) == (1, "n2")
    assert diagnose("srun: error: Node failure on n7").first_failure.node == "n7"


def test_a_warning_that_every_rank_repeats_is_matched_against_the_patterns_once():
    def searches(ranks):
        lines._fitting.cache_clear()
        diagnose("".join(f"{r}: n{r}:{r}:{r} [0] NCCL WARN NET/IB : port error\n" for r in ranks))
        return lines._fitting.cache_info().misses

    assert searches(range(1000, 3000)) == searches(range(1000, 1002))
