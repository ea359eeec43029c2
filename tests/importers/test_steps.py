"""Each thing that a build installs is in the definition, or is named as lost."""

import shutil
import subprocess

import pytest

from envkit.support.errors import InputError
from tests.helpers import envkit_json

TORCH = "https://download.pytorch.org/whl"
PROJECT = """
[project]
name = "lab"
dependencies = ["numpy"]
[dependency-groups]
dev = ["pytest"]
lint = ["ruff"]
"""


@pytest.fixture
def built(imported):
    return lambda steps, files=(), base="python:3.12", **options: imported(
        {"Dockerfile": f"FROM {base}\n{steps}\n", **dict(files)}, **options
    )


@pytest.mark.parametrize(
    "script",
    [
        'A=1; if [ "$A" = 1 ]; then pip install a; else pip install b; fi',
        "A=2; if [ $A -lt 2 ]; then pip install a; elif [[ $A == 2* && -n $A ]]; then pip install b; fi",
        'A=; [ -z "$A" ] && pip install a || pip install b; [ -z "$A" ] || pip install c',
        'A=x; if ! test "$A" != x; then pip install a; fi; false && pip install b; true || pip install c',
        'A=cu12; case "$A" in cpu|rocm) pip install a;; cu*) pip install b;; *) pip install c;; esac',
        'for name in a "b"; do pip install "$name-x"; done',
        'get() { pip install "$@"; return; pip install z; }; get a b; get c',
        'P="a"; P+=" b"; (P=c); pip install $P',
        "pip install a; bash -ec 'pip install b; exit 0; pip install c'; pip install d; exit; pip install e",
        "cat <<EOF >/dev/null && pip install a\npip install b\nEOF",
    ],
)
def test_a_script_gives_the_packages_that_bash_would_install(imported, tmp_path, script):
    (pip := tmp_path / "pip").write_text('#!/bin/sh\nshift; echo "$@"\n')
    pip.chmod(0o755)
    bash = [shutil.which("bash"), "-c", script]
    done = subprocess.run(bash, env={"PATH": f"{tmp_path}:/usr/bin:/bin"}, capture_output=True, text=True)
    assert imported({"install.sh": script}).dependencies == tuple(sorted(done.stdout.split()))


@pytest.mark.parametrize(
    ("step", "item"),
    [
        ("if nvidia-smi; then pip install a; fi", "pip install a"),
        ("[ -f /x ] && pip install -q a", "pip install a"),
        ("python -c 'import a' || pip install a", "pip install a"),
        ("for name in $(cat list); do pip install $name; done", "pip install"),
        ("[ -f /x ] && exit 0; pip install a", "pip install a"),
        ("V=1; if [ -f /x ]; then V=2; fi; pip install a==$V", "a==${V}"),
        ("P=(a b); pip install $P", "${P}"),
        ("pip install --made-up", "pip's --made-up"),
        ("uv sync --package x", "uv's --package"),
        ("pip install -U uv", "uv"),
        ("pip wheel a", "the built wheels"),
        ("apt-get install libcupti-dev", "libcupti-dev"),
        ("conda install bioconda::star", "star"),
        ("git clone https://git.example/a && cd a && git pull x y && pip install .", "the package in /a"),
    ],
)
def test_what_is_in_doubt_is_lost_and_named(built, step, item):
    result = built(f"RUN {step}")
    assert (result.dependencies, result.system_packages) == ((), ())
    assert item in map(str.strip, result.left_out)


STAGES = """ARG BASE=3.12
FROM python:$BASE AS base
ARG V=1
FROM base AS train
RUN pip install a==$V
FROM base AS docs
RUN pip install sphinx
"""


def test_a_stage_and_its_arguments_are_chosen_as_in_docker(imported, project, tmp_path):
    assert imported({"Dockerfile": STAGES}, target="train").dependencies == ("a==1",)
    options = ["--target", "TRAIN", "--build-arg", "V=2", "--build-arg", "BASE=3.13"]
    result = envkit_json("init", tmp_path / "a", "--from", project({}) / "Dockerfile", *options)["definition"]
    assert (result["python"], result["dependencies"]) == ("3.13", ["a==2"])


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("Dockerfile", {"target": "serve"}, "no stage 'serve'"),
        ("Dockerfile", {"build_args": {"W": "1"}}, "no ARG W"),
        ("r.txt", {"target": "a"}, "mean nothing"),
    ],
)
def test_an_option_that_would_do_nothing_is_refused(imported, name, options, message):
    with pytest.raises(InputError, match=message):
        imported({"Dockerfile": STAGES, "r.txt": "six"}, name, **options)


def test_the_context_is_the_projects_top_unless_one_is_given(imported, project):
    files = {"docker/gpu/Dockerfile": "FROM python:3.12\nCOPY . /a\nRUN pip install -r /a/r.txt"}
    files |= {"r.txt": "six", "other/r.txt": "rich"}
    assert imported(files).dependencies == ("six",)
    assert imported(files, context=project({}) / "other").dependencies == ("rich",)


@pytest.mark.parametrize(
    ("step", "dependencies"),
    [
        ("RUN << EOF\npip install a\nEOF", ("a",)),
        ("RUN echo $((1 << N)) '<< X' && pip install a", ("a",)),
        ("RUN pip install a==1 && pip install -U a", ("a",)),
        ("COPY get.sh /\nRUN bash /get.sh 2", ("a==2",)),
        ("COPY pyproject.toml .\nRUN uv sync", ("numpy", "pytest")),
        ("COPY pyproject.toml .\nRUN uv sync --no-dev", ("numpy",)),
        ("COPY pyproject.toml .\nRUN uv sync --all-groups --no-group dev", ("numpy", "ruff")),
    ],
)
def test_a_step_installs_what_its_tool_would(built, step, dependencies):
    files = {"get.sh": "pip install a==$1", "pyproject.toml": PROJECT}
    assert built(step, files).dependencies == dependencies


def test_a_base_image_gives_its_folder_and_what_its_tag_says(built):
    result = built(
        "COPY r.txt /workspace\nRUN pip install -r r.txt", {"r.txt": "six"}, "nvidia/pytorch:25.10"
    )
    assert "six" in result.dependencies
    result = built("", base="example.org/ours:1-cuda12.9-py3.13")
    assert (result.cuda, result.python) == ("12.9", "3.13")
    assert "the base image example.org/ours:1-cuda12.9-py3.13" in result.left_out


def test_an_old_server_keeps_the_packages_of_its_time_unless_a_step_asks_for_a_version(built):
    assert built("RUN pip install a", base="vllm/vllm-openai:v0.9.2").exclude_newer.startswith("2025-07")
    result = built("RUN pip install a==9", base="vllm/vllm-openai:v0.9.2")
    assert (result.exclude_newer, "the versions that the base image has" in result.left_out) == (None, True)


def test_a_clone_keeps_its_revision_folder_and_patches(built):
    steps = """COPY *.patch /tmp/
    RUN git clone https://git.example/serve && cd serve && git fetch origin pull/7/head:x && git checkout x \\
      && patch -p1 < /tmp/a.patch && git apply /tmp/b.patch && pip install -e "python[all]"
    """
    result = built(steps, {"a.patch": "", "b.patch": ""})
    source = {"git": "https://git.example/serve", "rev": "pull/7/head", "subdirectory": "python"}
    assert (result.dependencies, result.sources["serve"].plain()) == (("serve[all]",), source)
    assert result.patches == {"serve": ("../project/a.patch", "../project/b.patch")}


def test_a_wheel_is_what_it_was_built_from_or_downloaded_from(built):
    url = "https://example.org/c-1.0-py3-none-any.whl"
    steps = f"""RUN pip install ninja && pip wheel --no-deps -w /out a@git+https://git.example/a@v1
    RUN git clone https://git.example/b && cd b && python setup.py bdist_wheel
    FROM python:3.12
    COPY --from=maker /out /wheels
    COPY --from=maker /b/dist/*.whl /wheels/
    RUN wget -q {url} && pip install /wheels/*.whl c-*.whl
    """
    result = built(steps, base="python:3.12 AS maker")
    assert (result.dependencies, result.left_out) == (("a", "b", "c"), {})
    assert (result.sources["a"].rev, result.sources["c"].url) == ("v1", url)


@pytest.mark.parametrize(
    ("steps", "served"),
    [
        (f"pip install torch==2.8.0 && pip install a -i {TORCH}/cu128", {"a": "cu128"}),
        (
            f"pip install torch==2.8.0 -i {TORCH}/cu126; pip install torch==2.9.0 -i {TORCH}/cu128",
            {"torch": "cu128"},
        ),
        (f"pip install torch==2.8.0 -i {TORCH}/cu126; pip install torch a", {"torch": "cu126"}),
        (f"pip install torch==2.8.0 -i {TORCH}/cu126; pip install torch==2.9.0", {}),
        ("export UV_TORCH_BACKEND=cu126; uv pip install torch a", {"torch": "cu126"}),
        ("pip install a -i https://one.example/x; pip install b -i https://two.example/y", {"b": "y"}),
    ],
)
def test_a_package_comes_from_the_index_of_the_command_that_installs_it(built, steps, served):
    result = built(f"RUN {steps}")
    ends = {index.name: index.url.rpartition("/")[2] for index in result.index}
    assert {name: ends[source.index] for name, source in result.sources.items()} == served


def test_an_install_script_gives_its_modules_and_the_files_beside_it(imported):
    script = "#!/bin/bash\nmodule load gcc cuda/12.8\nuv venv -p 3.13\nuv pip install torch==2.9.1 -r r.txt\n"
    result = imported({"setup": script, "r.txt": "six"})
    assert (result.cuda, result.python, result.dependencies) == ("12.8", "3.13", ("six", "torch==2.9.1"))
    assert (result.left_out, result.files) == ({"the module gcc": "setup:2"}, {})


@pytest.mark.parametrize(
    "files",
    [
        {"r.txt": "ours @ file:///gone/ours"},
        {"r.txt": "./gone/ours-1.0-py3-none-any.whl"},
        {"r.txt": "ours @ hg+https://example.org/ours"},
        {"pyproject.toml": 'project.dependencies = ["ours"]\ntool.uv.sources.ours.path = "gone"'},
        {"pyproject.toml": 'project.dependencies = ["ours"]\ntool.uv.sources.ours.index = "gone"'},
        {"pixi.toml": 'pypi-dependencies.ours.path = "gone"'},
    ],
)
def test_a_source_that_is_missing_never_becomes_a_public_name(imported, files):
    result = imported(files)
    assert (result.dependencies, result.exclude_dependencies) == ((), ("ours",))
    assert "ours" in result.left_out


def test_a_local_dependency_brings_its_own_sources(imported):
    def project(name, needs, source):
        return (
            f'project = {{ name = "{name}", dependencies = ["{needs}"] }}\ntool.uv.sources.{needs} = {source}'
        )

    files = {
        "pyproject.toml": project("top", "core", '{ path = "core" }'),
        "core/pyproject.toml": project("core", "optim", '{ git = "https://git.example/o", tag = "v3" }'),
    }
    assert {name: source.plain() for name, source in imported(files).sources.items()} == {
        "core": {"path": "../project/core"},
        "optim": {"git": "https://git.example/o", "tag": "v3"},
    }


@pytest.mark.parametrize(
    ("base", "step", "allowed", "python", "is_noted"),
    [
        ("ubuntu:24.04", "uv sync", ">=3.14", "3.14", False),
        ("ubuntu:22.04", "uv sync", ">=3.12", "3.12", False),
        ("python:3.11", "uv sync", ">=3.10", "3.11", False),
        ("python:3.11", "pip install .", ">=3.12", "3.11", True),
    ],
)
def test_uv_fetches_the_python_that_a_project_needs_and_pip_does_not(
    built, base, step, allowed, python, is_noted
):
    text = f'project = {{ name = "p", requires-python = "{allowed}", dependencies = ["six"] }}'
    result = built(f"COPY pyproject.toml .\nRUN {step}", {"pyproject.toml": text}, base)
    assert (result.python, f"python {allowed}" in result.notes) == (python, is_noted)
