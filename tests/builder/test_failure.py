import pytest

from envkit.builder.compile_failure import first_error


@pytest.mark.parametrize(
    ("log", "shown"),
    [
        (
            "CMake Error at CMakeLists.txt:7 (message):\n  Thrust is required\n\nerror: failed",
            "CMake Error at CMakeLists.txt:7 (message): Thrust is required",
        ),
        (
            "ptxas /tmp/a.ptx, line 41; error   : Instruction 'wgmma' not supported\nerror: command failed",
            "ptxas /tmp/a.ptx, line 41; error   : Instruction 'wgmma' not supported",
        ),
        ("a.cu(3): error: no such type\n  half x;\nb.cu(9): error: other\n", "a.cu(3): error: no such type"),
    ],
)
def test_the_first_error_is_shown_with_its_message(log, shown, tmp_path):
    (tmp_path / "log").write_text(log)
    assert first_error(tmp_path / "log") == shown
