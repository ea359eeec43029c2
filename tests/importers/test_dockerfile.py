import re
from pathlib import Path

import pytest

from envkit import init
from envkit.support.errors import InputError

DOCKERFILE = r"""# syntax=docker/dockerfile:1
ARG CUDA=12.8.1
FROM nvidia/cuda:${CUDA}-runtime-ubuntu22.04
ARG TORCH=2.8.0
ENV DEBIAN_FRONTEND=noninteractive NCCL_DEBUG=WARN \
    GREETING="hello $TORCH" TORCH_CUDA_ARCH_LIST=8.0;9.0
ENV PATH /opt/tools/bin:/usr/local/cuda/bin:$PATH
RUN apt-get update && apt-get install -y --no-install-recommends \
    # A comment may stand here.
        python3.12 python3-pip git libaio1t64 && \
    curl -fsSL https://example.org/tool.sh -o tool.sh && \
    rm -rf /var/lib/apt/lists/*
WORKDIR /app
COPY requirements.txt .
RUN python3.12 -m pip install -U pip && pip install torch==${TORCH} einops>=0.8 -r requirements.txt
RUN git clone https://git.example/team/Kernels.git /src/k && cd /src/k && git checkout v1.2 && \
    MAX_JOBS=4 WITH_FP8=1 pip install --no-build-isolation .
COPY train.py config/ ./
USER 1000
ENTRYPOINT ["/opt/venv/bin/python", "train.py"]
CMD ["--steps", "10"]
"""
FILES = {"Dockerfile": DOCKERFILE, "requirements.txt": "torch>=2\nsix\n", "train.py": "", "config/a.yaml": ""}


def test_a_dockerfile_is_carried_over_and_the_rest_is_named_by_line(imported):
    result = imported(FILES)
    assert (result.python, result.cuda, result.gpus) == ("3.12", None, ("sm_80", "sm_90"))
    assert result.dependencies == ("einops>=0.8", "kernels", "six", "torch==2.8.0")
    assert result.sources["kernels"].plain() == {"git": "https://git.example/team/Kernels.git", "rev": "v1.2"}
    assert result.system_packages == ("git", "libaio1")
    assert result.env == {"GREETING": "hello 2.8.0", "NCCL_DEBUG": "WARN"}
    assert result.prepend_env == {"PATH": ("/opt/tools/bin",)}
    assert result.files == {"/app": "../project/config/", "/app/train.py": "../project/train.py"}
    assert (result.entrypoint, result.command) == (("python", "train.py"), ("--steps", "10"))
    assert (result.workdir, result.user) == ("/app", "1000")
    assert {item: int(place.removeprefix("Dockerfile:")) for item, place in result.left_out.items()} == {
        "variable DEBIAN_FRONTEND": 5,
        "/usr/local/cuda/bin in PATH": 7,
        "python3.12, python3-pip": 8,
        "the command curl": 11,
        "pip": 15,
        "WITH_FP8": 17,
    }


@pytest.mark.parametrize(
    "save",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "  \n\n"),
        lambda text: text.replace("RUN", "run").replace("FROM", "from").replace("ENV", "\tEnv"),
        lambda text: "# escape=`\n" + text.replace("\\\n", "`\n"),
    ],
    ids=["windows", "blank", "case", "escape"],
)
def test_the_way_a_dockerfile_was_saved_changes_nothing(imported, save):
    assert (
        imported(FILES | {"Dockerfile": save(DOCKERFILE).encode()}).definition == imported(FILES).definition
    )


@pytest.mark.parametrize(
    ("step", "dependencies"),
    [
        ('RUN ["pip", "install", "a>=1"]', ("a>=1",)),
        ("RUN <<EOF\nset -e\npip install \\\n a\nuv pip install --system b\nEOF", ("a", "b")),
        ('RUN bash -lc "conda run -n x pip install a" > log 2>&1', ("a",)),
        ("RUN pip install a==1 b==1 c && pip install a==2 'b>=0.5' && pip uninstall -y c", ("a==2", "b==1")),
        ("ARG SET='a b'\nRUN pip install $SET c==${V:-3} | tee log", ("a", "b", "c==3")),
        ("RUN conda install -y -c pytorch pytorch=2.5.1 libpng", ("torch==2.5.1",)),
        ("RUN --mount=type=bind,source=r.txt,target=/r.txt pip install -qr /r.txt", ("six",)),
        ("COPY env.yml /tmp\nRUN mamba env create -f /tmp/env.yml", ("rich",)),
        ("COPY pyproject.toml .\nRUN uv sync --frozen --extra fast", ("tqdm", "zarr")),
        ("COPY . /src\nRUN pip install -e '/src[fast]'", ("p[fast]", "tqdm", "zarr")),
    ],
)
def test_each_way_of_installing_is_followed(imported, step, dependencies):
    files = {
        "Dockerfile": f"FROM python:3.12\n{step}\n",
        "r.txt": "six",
        "env.yml": "dependencies: [rich]",
        "pyproject.toml": '[project]\nname = "p"\ndependencies = ["tqdm"]\n'
        'optional-dependencies.fast = ["zarr"]',
    }
    assert imported(files).dependencies == dependencies


@pytest.mark.parametrize(
    ("step", "item"),
    [
        ("RUN pip install a==$VERSION", "a==$VERSION"),
        ("RUN pip install $(cat list)", "$(...)"),
        ("RUN pip install -r /gone.txt", "what /gone.txt lists"),
        ("RUN pip install /wheels/*.whl", "the package in /wheels/*.whl"),
        (
            "RUN git clone https://git.example/a && cd a && git checkout $REV && pip install .",
            "the package in /a",
        ),
        ("RUN dnf install -y libaio-devel", "dnf install libaio-devel"),
        ("RUN pip install 'a", "shell text that envkit cannot parse"),
        ("COPY ../outside.txt /a", "../outside.txt"),
        ("COPY a.txt /proc/a", "the copy to /proc/a"),
        ("COPY --from=other/image /bin/tool /bin/", "the copy to /bin/"),
        ("ADD https://example.org/a.bin /a", "https://example.org/a.bin"),
    ],
)
def test_what_cannot_be_followed_is_named_and_not_guessed(imported, step, item):
    result = imported({"Dockerfile": f"FROM python:3.12\n{step}\n", "../outside.txt": "", "a.txt": ""})
    assert (result.dependencies, result.files) == ((), {})
    assert "Dockerfile:2" in result.left_out.get(item, "") or f"Dockerfile:2: {item}" in result.text


def test_the_last_stage_counts_with_the_python_packages_that_it_takes_from_others(imported):
    text = """\
    FROM python:3.11 AS base
    RUN apt-get install -y git
    FROM base AS builder
    ENV ONLY_HERE=1
    RUN apt-get install -y g++ && pip install six
    FROM base AS docs
    RUN pip install sphinx
    FROM base
    COPY --from=builder /opt/venv /opt/venv
    """
    result = imported({"Dockerfile": text})
    assert (result.python, result.dependencies, result.system_packages) == ("3.11", ("six",), ("git",))
    assert (result.env, result.left_out) == (
        {},
        {"the stage docs": "Dockerfile:6", "the copy to /opt/venv": "Dockerfile:9"},
    )


PYTORCH = "FROM pytorch/pytorch:2.7.1-cuda12.8-cudnn9-devel\n"


@pytest.mark.parametrize(
    ("text", "cuda", "pins", "has_index"),
    [
        (PYTORCH, "12.8", {"torch==2.7.1", "torchaudio==2.7.1"}, True),
        (
            PYTORCH + "RUN pip install 'torch>=2' torchvision",
            "12.8",
            {"torch==2.7.1", "torchaudio==2.7.1"},
            True,
        ),
        (PYTORCH + "RUN pip install torch==2.9.0", None, {"torch==2.9.0"}, False),
        (PYTORCH + "RUN pip install vllm", "12.8", set(), False),
        ("FROM nvcr.io/nvidia/pytorch:25.06-py3", None, {"torch==2.8.*"}, False),
        ("FROM nvcr.io/nvidia/pytorch:25.04-py3", "12.8", {"torch==2.7.*"}, True),
        (
            "FROM nvidia/cuda:12.4.1-base-ubuntu24.04\nRUN pip install torch==2.8.0",
            None,
            {"torch==2.8.0"},
            False,
        ),
        ("FROM nvidia/cuda:12.6.3-base-ubuntu24.04\nRUN pip install torch", "12.6", set(), False),
        ("FROM nvidia/cuda:11.8.0-base-ubuntu22.04\nRUN pip install torch", None, set(), False),
    ],
)
def test_the_base_images_torch_and_cuda_stay_until_a_step_replaces_them(
    imported, text, cuda, pins, has_index
):
    result = imported({"Dockerfile": text})
    assert (result.cuda, bool(result.index)) == (cuda, has_index)
    assert {text for text in result.dependencies if "==" in text} == pins


def test_a_copied_folder_leaves_out_what_docker_ignores_and_what_looks_secret(imported):
    files = {"docker/Dockerfile": "FROM python:3.12\nCOPY . /app", ".dockerignore": "data\ndocker\n.docker*"}
    files |= {"data/big": "", "src/a.py": "", "src/data/b": "", "conf/.env": "", "conf/c": ""}
    result = imported(files)
    assert result.files == {"/app/conf/c": "../project/conf/c", "/app/src": "../project/src/"}
    assert result.left_out == {"conf/.env": "Dockerfile:2"}


def test_secrets_reach_neither_the_definition_nor_the_notes(imported):
    text = """\
    ARG GIT_TOKEN=s3cret
    FROM python:3.12
    ARG HF_TOKEN=s3cret
    ENV API_KEY=s3cret COPY=$HF_TOKEN PIP_INDEX_URL=https://me:s3cret@example.org/simple
    RUN hf auth login --token s3cret && pip install a@git+https://${GIT_TOKEN}@git.example/a
    RUN git clone https://me:s3cret@git.example/b
    CMD ["serve", "--api-key", "s3cret"]
    """
    result = imported({"Dockerfile": text})
    assert "s3cret" not in result.text + result.notes
    assert (result.sources["a"].git, result.index[0].url) == (
        "https://git.example/a",
        "https://example.org/simple",
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("RUN a", "line 1: RUN comes before the first FROM"),
        ("FROM a\nRUN apt-get install\n  git", "line 3: 'git' is no Dockerfile instruction"),
        ("FROM a\nRUN <<EOF\npip install a", "line 2: nothing ends"),
        ("FROM a\nRUN pip install a=1", "line 2: 'a=1' is no requirement"),
        ("FROM a\nENV A=x\n" + "ENV A=$A$A\n" * 40, "limit"),
        ("FROM a\nRUN " + "( " * 500 + "a" + " )" * 500, "limit"),
        ("# nothing", "no FROM line"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_dockerfile_is_refused(imported, text, message):
    with pytest.raises(InputError, match=message):
        imported({"Dockerfile": text})


def test_the_example_in_the_docs_is_what_init_writes(project):
    page = (Path(__file__).parents[2] / "docs/guides/importing.md").read_text()
    recipe, expected = (
        re.search(rf"```{kind}\n(.*?)```", page, re.DOTALL)[1] for kind in ("dockerfile", "toml")
    )
    folder = project({"Dockerfile": recipe, "train.py": ""})
    init(folder / "mystack.toml", folder / "Dockerfile", platforms=["x86_64"], gpus=["h100"])
    assert (folder / "mystack.toml").read_text() == expected
