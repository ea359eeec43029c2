"""The layout of a log changes nothing."""

import gzip
import io
import itertools
import json
import textwrap
import tracemalloc

import pytest

from envkit.diagnose.explain import explain_log, explain_stream, explain_text
from envkit.diagnose.explain.text import BLOCK, EXCERPT
from tests.helpers import envkit, envkit_json

MESSAGES = {
    "no-kernel-image": "RuntimeError: CUDA error: no kernel image is available for execution on the device",
    "libstdcxx-too-old": "ImportError: /lib/libstdc++.so.6: version `GLIBCXX_3.4.32' not found",
    "jit-cache-unwritable": "PermissionError: [Errno 13] Permission denied: '/home/user/.triton/cache'",
}
NO_KERNEL = MESSAGES["no-kernel-image"]
PREFIXES = [
    "",
    "#14 271.3 ",
    "3.071 ",
    "[rank12]: ",
    " 7: [default3]:",
    "[1,5]<stderr>:",
    "2026-01-02T03:04:05.6789012Z ",
    "\x1b[36m(Worker_TP0 pid=451)\x1b[0m ERROR 09-26 10:57:34 [core.py:671] ",
    "nid001234: ",
    "  │ ",
    "E   ",
    "trainer-1  | ",
]


def first(log):
    return explain_text(log)[0].cause


@pytest.mark.parametrize("prefix", PREFIXES)
def test_prefixes_and_wrapping_hide_nothing(prefix):
    for (cause, message), width in itertools.product(MESSAGES.items(), (19, 33, 50)):
        cut = [message[start : start + width] for start in range(0, len(message), width)]
        for lines in (cut, textwrap.wrap(message, width)):
            assert first("".join(f"{prefix}{line}\n" for line in lines)) == cause, lines


@pytest.mark.parametrize("colour", ["\x1b[01;31m\x1b[K", "\x1b]8;;https://example.org\x07", "[0m", "^[[1m"])
def test_colours_inside_a_message_hide_nothing(colour):
    assert first(NO_KERNEL.replace(" ", f" {colour}")) == "no-kernel-image"


def test_a_message_inside_json_is_found():
    assert first(json.dumps({"log": NO_KERNEL.replace("image ", "image\n\x1b[0m")})) == "no-kernel-image"


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("crlf.log", f"\ufeffone\r\n{NO_KERNEL}\r\n".encode()),
        ("upper.log", f"one\n{NO_KERNEL.upper()}".encode()),
        ("wide.log", f"one\r\n{NO_KERNEL}\r\n".encode("utf-16")),
        ("binary.log", b"\xff\xfe\x00\x80\n" + NO_KERNEL.encode()),
        ("packed.log.gz", gzip.compress(f"one\n{NO_KERNEL}".encode(), mtime=0)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_way_a_log_was_saved_hides_nothing(tmp_path, name, data):
    (tmp_path / name).write_bytes(data)
    (found,) = explain_log(tmp_path / name)
    assert (found.cause, found.line_numbers) == ("no-kernel-image", (2,))


@pytest.mark.parametrize("shift", range(4))
def test_a_wrapped_message_is_found_across_blocks_with_the_right_line_numbers(shift):
    filler = "step 000001 ok.\n"
    count = 2 * BLOCK // len(filler) - shift
    wrapped = "x" * shift + NO_KERNEL.replace("image ", "image\n")
    (found,) = explain_text(filler * count + wrapped + "\n" + filler * count)
    assert found.line_numbers == (count + 1, count + 2)


class Endless(io.RawIOBase):
    """One line of `size` bytes with the failure at its end, made as it is read."""

    def __init__(self, size):
        self.left, self.tail = size, io.BytesIO(NO_KERNEL.encode())

    def readable(self):
        return True

    def readinto(self, buffer):
        count = min(len(buffer), self.left)
        self.left -= count
        buffer[:count] = b"x" * count
        return count or self.tail.readinto(buffer)


def test_memory_and_the_quote_stay_bounded_on_one_huge_line():
    explain_text(NO_KERNEL)
    tracemalloc.start()
    try:
        (found,) = explain_stream(io.BufferedReader(Endless(40 * BLOCK)))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 20 * BLOCK
    assert found.lines[0].endswith(NO_KERNEL)
    assert len(found.lines[0]) <= EXCERPT + 6


def test_the_command_reads_standard_input_and_prints_the_lines_and_the_remedy():
    (found,) = envkit_json("explain", "-", input=NO_KERNEL)["causes"]
    assert (found["cause"], found["lines"]) == ("no-kernel-image", [NO_KERNEL])
    shown = envkit("explain", "-", input=NO_KERNEL).stdout
    assert f"1 | {NO_KERNEL}" in shown
    assert found["remedy"] in shown


def test_the_command_says_unknown():
    assert envkit("explain", "-", input="all is well").stdout.startswith("unknown")
    assert envkit_json("explain", "-", input="all is well") == {
        "causes": [],
        "first_failure": None,
        "first_error": None,
    }


@pytest.mark.parametrize("name", ["absent.log", ".", "cut.gz"])
def test_an_unreadable_log_is_bad_input(tmp_path, name):
    (tmp_path / "cut.gz").write_bytes(gzip.compress(b"log" * 100)[:-9])
    assert "Cannot read" in envkit_json("explain", tmp_path / name, status=2)["error"]["message"]
