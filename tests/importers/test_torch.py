import pytest

INDEX = "https://download.pytorch.org/whl"


@pytest.mark.parametrize(
    ("lines", "cuda"),
    [
        ("torch==2.6.0", None),
        ("vllm==0.9.2\ncupy-cuda12x", None),
        ("torch==2.10.0+cu129", "12.9"),
        (f"--extra-index-url {INDEX}/cu126\ntorch", "12.6"),
        ("nvidia-cuda-runtime-cu12==12.8.90", "12.8"),
        ("cupy-cuda12x", "12.8"),
        (f"torch @ {INDEX}/cu129/torch-2.9.0%2Bcu129-cp312-cp312-manylinux_2_28_x86_64.whl", "12.9"),
    ],
)
def test_cuda_is_written_only_where_the_project_names_it(imported, lines, cuda):
    assert imported({"r.txt": lines}).cuda == cuda


def test_a_loose_torch_is_left_to_lock(imported):
    assert imported({"r.txt": "torch>=2.6\nvllm"}, cuda="12.8").constraint_dependencies == ()


@pytest.mark.parametrize(
    ("lines", "options"),
    [
        ("torch==2.10.0+cu129\ntorchvision==0.25.0+cu129", {}),
        (f"-i {INDEX}/cu129\ntorch\ntorchvision", {}),
    ],
)
def test_torchs_index_serves_only_its_family(imported, lines, options):
    result = imported({"r.txt": lines + "\nnumpy"}, **options)
    assert [index.plain() for index in result.index] == [
        {"name": "pytorch-cu129", "url": f"{INDEX}/cu129", "explicit": True}
    ]
    assert sorted(result.sources) == ["torch", "torchvision"]


@pytest.mark.parametrize(
    "lines",
    [
        "torch==2.7.0a0+7c8ec84dab.nv25.3\npytorch-triton==3.2.0+git4b3bb1f8",
        "torch @ file:///opt/gone/torch-2.7.0a0%2B7c8ec84dab.nv25.3-cp312-cp312-linux_x86_64.whl",
        f"-i {INDEX}/cpu\ntorch==2.7.0+cpu",
        f"-i {INDEX}/cu118\ntorch==2.7.0+cu118\nnvidia-cublas-cu11==11.11.3.6",
    ],
)
def test_a_torch_that_envkit_cannot_use_becomes_the_public_release(imported, lines):
    result = imported({"r.txt": lines})
    assert (result.dependencies, result.cuda, result.index) == (("torch==2.7.0",), None, ())
    assert "so it is 2.7.0" in result.notes


def test_a_torch_masked_for_a_base_image_is_restored_and_other_masks_stay(imported):
    result = imported(
        {
            "pyproject.toml": """
            [project]
            name = "p"
            dependencies = ["timm"]
            [tool.uv]
            override-dependencies = [
                "torch; sys_platform == 'never'", "triton; sys_platform == 'never'",
                "decord; sys_platform == 'never'", "urllib3>=2",
            ]
            exclude-dependencies = ["torchvision"]
            """
        }
    )
    assert result.dependencies == ("timm", "torch")
    assert result.override_dependencies == ("urllib3>=2",)
    assert result.exclude_dependencies == ("decord",)
    assert "torch, torchvision, triton: restored" in result.notes


def test_another_projects_index_is_not_taken_for_torchs(imported):
    for torchs in ("", f"--extra-index-url {INDEX}/cu128"):
        lines = f"--extra-index-url https://kern.example/whl/cu128\n{torchs}\ntorch==2.8.0\nkern-cache"
        result = imported({"r.txt": lines})
        assert result.index[0].plain() == {"name": "kern-cu128", "url": "https://kern.example/whl/cu128"}
        assert {name: source.index for name, source in result.sources.items()} == (
            {"torch": "pytorch-cu128"} if torchs else {}
        )


PER_CPU = """
torch==2.10.0+cu128 ; platform_machine == "x86_64"
torch==2.10.0+cu130 ; platform_machine == "aarch64"
"""


@pytest.mark.parametrize(
    ("options", "label"),
    [
        ({"platforms": ["x86_64"]}, "128"),
        ({"platforms": ["aarch64"]}, "130"),
        ({"platforms": ["x86_64", "aarch64"]}, "130"),
        ({"platforms": ["x86_64", "aarch64"], "cuda": "12.8"}, "128"),
    ],
)
def test_builds_pinned_for_each_cpu_become_the_one_that_the_stack_needs(imported, options, label):
    result = imported({"r.txt": PER_CPU}, **options)
    assert result.cuda.replace(".", "") == label
    assert [index.url for index in result.index] == [f"{INDEX}/cu{label}"]
    assert {text.partition(";")[0] for text in result.dependencies} == {f"torch==2.10.0+cu{label}"}


def test_of_two_indexes_for_torch_the_one_for_the_chosen_cuda_serves_both_cpus(imported):
    text = f"""
    project = {{ name = "p", dependencies = ["torch==2.9.1"] }}
    [tool.uv]
    sources.torch = [
        {{ index = "new", marker = "platform_machine == 'x86_64'" }},
        {{ index = "old", marker = "platform_machine == 'aarch64'" }},
    ]
    index = [
        {{ name = "new", url = "{INDEX}/cu130", explicit = true }},
        {{ name = "old", url = "{INDEX}/cu129", explicit = true }},
    ]
    """
    result = imported({"pyproject.toml": text}, platforms=["x86_64", "aarch64"], cuda="12.9")
    assert (result.sources["torch"].index, [index.name for index in result.index]) == ("old", ["old"])


def test_a_containers_own_builds_give_way_to_releases(imported):
    lines = """
    torch==2.8.0a0+5228986c39.nv25.6
    torchvision==0.22.0a0+95f10a4e
    torch_tensorrt @ file:///opt/gone/torch_tensorrt-2.8.0a0-cp312-cp312-linux_x86_64.whl
    apex @ file:///opt/gone/apex
    six==1.17.0
    """
    result = imported({"freeze.txt": lines})
    assert result.dependencies == ("six==1.17.0", "torch==2.8.0", "torchvision")
    assert "apex" in result.left_out
