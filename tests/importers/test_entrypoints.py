import pytest

SHELL = ("/bin/sh", "-c")


@pytest.mark.parametrize(
    ("steps", "entrypoint", "command"),
    [
        ('ENTRYPOINT ["python", "-m", "a"]', ("python", "-m", "a"), ()),
        ('CMD ["-h"]\nENTRYPOINT ["a"]', ("a",), ("-h",)),
        ('CMD ["python", "a.py"]', (), ("python", "a.py")),
        ('CMD ["uv", "run", "a.py"]', (), ("python", "a.py")),
        ('ENTRYPOINT []\nCMD ["a"]', (), ("a",)),
        ('ENTRYPOINT ["conda", "run", "-n", "x"]\nCMD ["python", "a.py"]', (), ("python", "a.py")),
        ('ENTRYPOINT ["conda", "run", "-n", "x", "python"]\nCMD ["a.py"]', ("python",), ("a.py",)),
        ('ENTRYPOINT python a.py\nCMD ["ignored"]', (*SHELL, "exec python a.py"), ()),
        ("ENTRYPOINT a $B", (*SHELL, "a $B"), ()),
        ('CMD ["dropped"]\nFROM first\nENTRYPOINT ["a"]', ("a",), ()),
        ('ENTRYPOINT ["a"]\nFROM first\nCMD ["b"]', ("a",), ("b",)),
    ],
)
def test_a_dockerfile_starts_as_docker_would_start_it(imported, steps, entrypoint, command):
    result = imported({"Dockerfile": f"FROM python:3.12 AS first\nRUN pip install six\n{steps}\n"})
    assert (result.entrypoint, result.command) == (entrypoint, command)


@pytest.mark.parametrize(
    ("script", "entrypoint", "command", "is_lost"),
    [
        ('exec python -m json.tool "$@"', ("python", "-m", "json.tool"), (), False),
        ("python a.py $*", ("python", "a.py"), (), False),
        ('python a.py "${@}" "b c"', (*SHELL, """exec python a.py "$@" 'b c'""", "sh"), (), False),
        ("python a.py", (), ("python", "a.py"), False),
        ('exec "$@"', (), (), False),
        ('bash -c "$*"', (), (), True),
        ('python a.py "--all=$@"', (), (), True),
        ('  MODE=fast python a.py "$@"', (), (), True),
    ],
)
def test_a_runscript_keeps_its_arguments(imported, script, entrypoint, command, is_lost):
    text = f"Bootstrap: docker\nFrom: python:3.12\n%post\n  pip install six\n%runscript\n  {script}\n"
    result = imported({"a.def": text})
    assert (result.entrypoint, result.command, "%runscript" in result.left_out) == (
        entrypoint,
        command,
        is_lost,
    )
