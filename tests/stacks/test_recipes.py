import ast
import re
import subprocess
import tomllib

import pytest

from envkit.diagnose import causes
from envkit.diagnose.refusals.package_faults import rule_faults
from envkit.model.lock import Lock, Package, Settings, Use
from envkit.model.recipe import Recipe, fill, placeholders
from envkit.model.stack import load_stack, read_recipe
from envkit.resolve.recipes import Recipes
from envkit.support import shipped
from tests.helpers import require

RECIPES = {path.parent.name: path for path in shipped.DEFINITIONS.glob("packages/*/recipe.toml")}
CHECKS = sorted([*shipped.DEFINITIONS.glob("packages/*/check.py"), *shipped.DEFINITIONS.glob("checks/*.py")])
TE = "transformer-engine==2.12.0 transformer-engine-torch==2.12.0"


def faults(stack, pins, gpu="sm_90"):
    """The causes for which the shipped rules refuse these wheels, on that stack's CUDA."""
    stack, versions = load_stack(stack), dict(pin.split("==") for pin in pins.split())
    wheel = {
        "origin": "pypi",
        "path": "any.whl",
        "size": 0,
        "sha256": "0" * 64,
        "uses": [Use.image("x86_64")],
    }
    lock = Lock(
        definition="0" * 64,
        stack=Settings(
            python="3.12.0",
            cuda=stack.definition.cuda,
            platforms=["x86_64"],
            gpus=[gpu],
            debian="bookworm",
            debian_snapshot="0",
        ),
        packages=[Package(name=name, version=version, **wheel) for name, version in versions.items()],
        recipes=Recipes(stack, "3.12.0").embed(versions),
    )
    return {fault.cause for fault in rule_faults(lock, "x86_64")}


@pytest.mark.parametrize(
    ("stack", "pins"),
    [
        ("h100", f"{TE} transformer-engine-cu13==2.12.0 mamba-ssm==2.3.1 transformers==5.2.0"),
        ("h100-cu128", f"{TE} transformer-engine-cu12==2.12.0 mamba-ssm==2.2.5 transformers==4.57.6"),
        ("h100", "megatron-core==0.16.0 tensorrt-llm==1.2.1"),
        ("h100", "deep-ep==1.2.1 nvidia-nvshmem-cu13==3.4.5 apex==0.1 nvidia-cuda-runtime==13.0.96"),
    ],
)
def test_rules_accept_versions_that_work_together(stack, pins):
    assert faults(stack, pins) == set()


@pytest.mark.parametrize(
    ("stack", "pins", "cause"),
    [
        ("h100", f"{TE} transformer-engine-cu13==2.11.0", "te-package-set-inconsistent"),
        (
            "h100",
            f"{TE} transformer-engine-cu13==2.12.0 nvidia-cublas==13.1.1.3".replace("2.12", "2.21"),
            "undeclared-version-incompatibility",
        ),
        ("h100", "transformer-engine==2.12.0", "te-package-set-inconsistent"),
        ("h100", "transformer-engine-torch==2.12.0", "te-package-set-inconsistent"),
        ("h100-cu128", f"{TE} transformer-engine-cu13==2.12.0", "wheel-built-for-other-cuda-major"),
        ("h100-cu128", "mamba-ssm==2.2.5 transformers==5.2.0", "undeclared-version-incompatibility"),
        ("h100", "deep-ep==1.2.1 nvidia-nvshmem-cu13==3.7.2", "undeclared-version-incompatibility"),
        ("h100-cu128", "apex==0.1 nvidia-cuda-runtime-cu12==12.6.77", "nvcc-torch-cuda-mismatch"),
        ("h100", "mamba-ssm==2.2.5", "undeclared-version-incompatibility"),
        ("h100", "nv-grouped-gemm==1.1.4 grouped-gemm==1.1.4", "undeclared-version-incompatibility"),
        ("h100", "megatron-core==0.16.0 tensorrt-llm==1.3.0rc1", "undeclared-version-incompatibility"),
    ],
)
def test_rules_refuse_versions_that_do_not(stack, pins, cause):
    assert faults(stack, pins) == {cause}


def test_a_rule_refuses_a_gpu_that_is_too_old():
    assert faults("h100", "deep-ep==1.2.1", "sm_80") == {"no-kernel-image"}


@pytest.mark.parametrize(
    ("gpus", "families", "without_sm80"),
    [("sm_80 sm_90", "80;90", "FALSE"), ("sm_103 sm_121", "100;120", "TRUE")],
)
def test_the_stacks_gpus_reach_each_build_in_the_form_that_it_reads(gpus, families, without_sm80):
    def variable(package, name):
        return fill(read_recipe(RECIPES[package]).build.env[name], placeholders("3.12", "13.0", gpus.split()))

    assert variable("transformer-engine", "NVTE_CUDA_ARCHS") == families
    assert variable("flash-attn-3", "FLASH_ATTENTION_DISABLE_SM80") == without_sm80


def test_rules_name_causes_of_the_catalogue():
    named = {rule.cause for path in RECIPES.values() for rule in read_recipe(path).rules}
    assert named and named <= causes.catalogue().keys()


def test_recipes_have_their_files_and_use_only_known_placeholders():
    embedded = Recipes(load_stack("h100"), "3.12.0").embed(RECIPES)
    assert embedded.keys() == RECIPES.keys()
    left = {word for recipe in embedded.values() for word in re.findall(r"\{\w+\}", str(recipe.plain()))}
    assert left <= {"{jobs}", "{version}"}


def test_every_cuda_recipe_has_a_gpu_check():
    covered_elsewhere = {"transformer-engine-torch", "grouped-gemm"}
    compiled = {name for name, path in RECIPES.items() if read_recipe(path).build.toolchain == "cuda"}
    assert compiled - covered_elsewhere <= {p.parent.name for p in CHECKS if "def gpu_" in p.read_text()}


@pytest.mark.parametrize("path", CHECKS, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_each_public_function_of_a_check_file_is_a_check_that_the_runner_finds(path):
    body = ast.parse(path.read_text()).body
    public = [node for node in body if isinstance(node, ast.FunctionDef) and not node.name.startswith("_")]
    assert public
    for function in public:
        assert function.name.startswith(("cpu_", "gpu_", "gpu2_")) and not function.args.args


def test_megatrons_makefile_succeeds_and_writes_nothing(tmp_path):
    (text,) = read_recipe(RECIPES["megatron-core"]).runtime.files.values()
    (tmp_path / "Makefile").write_text(text)
    subprocess.run([require("make"), "-C", tmp_path], check=True)
    assert [path.name for path in tmp_path.iterdir()] == ["Makefile"]


def test_the_manuals_recipes_are_valid():
    manual = (shipped.DEFINITIONS.parent / "docs/guides/recipes.md").read_text()
    examples = [tomllib.loads(text) for text in re.findall(r"(?s)```toml\n(.*?)```", manual)]
    recipes = [Recipe.parse(data, "the manual") for data in examples if "dependencies" not in data]
    assert recipes[0].build.cmake_defines() == {"USE_CUDA": "ON"} and recipes[1].rules
