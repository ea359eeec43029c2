"""Whatever a file holds, the result is a definition that loads, or a refusal."""

import contextlib
import json
import tempfile
from pathlib import Path

from hypothesis import given
from hypothesis import strategies as st

from envkit.importers.init import init
from envkit.model.config import Config
from envkit.model.lock_file import toml_value
from envkit.model.stack import load_stack
from envkit.support.errors import InputError

PIECES = [
    *[
        "torch",
        "six",
        "python",
        "a.whl",
        "==",
        "=",
        ">=",
        "2.8.0",
        "+cu128",
        "+cpu",
        ".*",
        "[x]",
        "[",
        "]",
        " ",
        "; ",
    ],
    *[
        "os_name == 'posix'",
        "extra",
        " @ ",
        "git+",
        "https://",
        "ssh://",
        "file://",
        "u:p@",
        "example.org",
        "/",
        "@v1",
    ],
    *[
        "#egg=a",
        "#subdirectory=..",
        "?q",
        "-e ",
        "-r ",
        "-i ",
        "--pre",
        "..",
        "~x",
        "${T}",
        '"',
        "\\",
        "\0",
        "é",
        "::",
    ],
]
words = st.lists(st.sampled_from(PIECES), min_size=1, max_size=6).map("".join)


def loads_or_is_refused(name, text):
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "a/b/c")
        folder.mkdir(parents=True)
        (folder / name).write_text(text)
        with contextlib.suppress(InputError):
            init(folder / "out.toml", folder / name, Config())
        if (folder / "out.toml").exists():
            assert load_stack(str(folder / "out.toml")).definition.python


@given(words)
def test_a_requirements_line(line):
    loads_or_is_refused("r.txt", f"six\n{line}\n")


@given(words)
def test_a_conda_package(spec):
    loads_or_is_refused("e.yml", json.dumps({"dependencies": [spec]}))


@given(st.sampled_from(["git", "url", "path", "index", "marker"]), words)
def test_a_uv_source(key, value):
    project = toml_value({"name": "p", "dependencies": ["torch"]})
    uv = {"sources": {"torch": {key: value}}, "index": [{"name": value, "url": value}]}
    loads_or_is_refused("pyproject.toml", f"project = {project}\ntool.uv = {toml_value(uv)}")


STEPS = [
    "RUN ",
    "RUN pip install ",
    "RUN conda install ",
    "RUN apt install ",
    "RUN if [ ",
    "RUN wget ",
    "RUN git clone ",
    "ENV ",
    "COPY ",
]


@given(st.sampled_from([*STEPS, "ENV PATH=", "CMD ", "WORKDIR ", "FROM ", "ARG "]), words)
def test_a_dockerfile_instruction(start, rest):
    loads_or_is_refused("Dockerfile", f"FROM python:3.12\n{start}{rest}\n")


@given(st.sampled_from(["post", "files", "environment", "runscript"]), words)
def test_a_section_of_an_apptainer_definition(section, line):
    loads_or_is_refused("a.def", f"Bootstrap: docker\nFrom: a\n%{section}\n{line}\n")


@given(
    st.sampled_from(["poetry.dependencies", "pixi.dependencies", "pixi.pypi-dependencies"]),
    st.sampled_from(["version", "git", "path", "python", "markers", "index"]),
    words,
)
def test_a_dependency_of_poetry_or_pixi(table, key, value):
    loads_or_is_refused("pyproject.toml", f"tool.{table}.torch = {toml_value({key: value})}")
