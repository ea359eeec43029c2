"""What the audit says about the package that a finding belongs to."""

import pytest

from envkit.diagnose.audit.report import audit_root
from envkit.in_image.common import layout
from envkit.model.image_info import ImageInfo, Unpacked
from envkit.model.lock import Lock, Package, Settings, Use
from envkit.model.lock_file import dump_lock
from envkit.model.platforms import host_cpu
from envkit.model.recipe import Recipe
from tests.helpers.libraries import MODULE, compile_to, with_gpu_code, write

SITE = "opt/venv/lib/python3.12/site-packages"
BARE = ("-nostdlib", "-Wl,-z,max-page-size=65536")
REQUIRES = {"server": ["kernels", "other"], "kernels": ["old-ops"], "old-ops": [], "other": [], "torch": []}


@pytest.fixture
def root(tmp_path):
    write(tmp_path / "root" / SITE / "torch/utils/cpp_extension.py")
    return tmp_path / "root"


def install(root, name, path):
    write(root / SITE / f"{name.replace('-', '_')}-1.0.dist-info/RECORD", f"{path},,\n")
    return root / SITE / path


def audit_image(root, cache, allow=(), recipes=()):
    cpu = host_cpu()
    shared = {"python": "3.12.1", "cuda": "13.0", "gpus": ("sm_90",)}
    file = {"version": "1.0", "origin": "pypi", "size": 0, "sha256": "0" * 64, "uses": [Use.image(cpu)]}
    lock = Lock(
        definition="0" * 64,
        stack=Settings(
            platforms=[cpu], debian="bookworm", debian_snapshot="0", requested={"wheel": ["server"]}, **shared
        ),
        packages=[
            Package(name=name, path=f"{name}.whl", requires=REQUIRES[name], **file) for name in REQUIRES
        ],
        recipes=dict.fromkeys(recipes, Recipe(imports=["anything"])),
    )
    write(root / layout.IMAGE_LOCK[1:], dump_lock(lock))
    info = ImageInfo(id="0" * 12, lock_digest="", platform=cpu, env={"PATH": "/bin"}, allow=allow, **shared)
    return audit_root(Unpacked(info, root), cache)


def test_a_finding_names_the_requirements_that_brought_its_package_in(root, cache):
    compile_to(install(root, "old-ops", f"old_ops/{MODULE}"), with_gpu_code("sm_80"), *BARE)
    (finding,) = audit_image(root, cache)
    assert (finding.severity, finding.packages) == ("error", ("old-ops",))
    assert "server → kernels → old-ops" in finding.message


@pytest.mark.parametrize(
    ("allow", "errors"),
    [
        ("no-kernel-image:Old_Ops", [("other",)]),
        ("no-kernel-image", []),
        ("page-size-64k:old-ops", [("old-ops",), ("other",)]),
        ("no-kernel-image:server", [("old-ops",), ("other",)]),
    ],
)
def test_allow_waives_a_cause_for_the_package_that_it_names(root, cache, allow, errors):
    for name in ("old-ops", "other"):
        compile_to(install(root, name, f"{name}/{MODULE}"), with_gpu_code("sm_80"), *BARE)
    findings = audit_image(root, cache, allow=(allow,))
    assert len(findings) == 2
    assert [finding.packages for finding in findings if finding.severity == "error"] == errors


@pytest.mark.parametrize(
    ("source", "hinted"),
    [
        ("from torch.utils.cpp_extension import load", True),
        ("def f():\n    from torch.utils.cpp_extension import (\n CUDA_HOME,\n load_inline as jit)", True),
        ("import torch\ntorch.utils.cpp_extension.load('a', ['a.cu'])", True),
        ("\ufefffrom torch.utils import cpp_extension as ext\r\next.load('a', ['a.cu'])\r\n", True),
        ("from torch.utils.cpp_extension import CUDA_HOME\nimport json\njson.load(CUDA_HOME)", False),
        ("# torch.utils.cpp_extension.load() is not used", False),
        ("print 'cpp_extension.load'", False),
    ],
)
def test_a_package_that_compiles_torch_extensions_gets_a_hint(root, cache, source, hinted):
    write(install(root, "kernels", "kernels/jit.py"), source)
    findings = audit_image(root, cache)
    assert [(f.severity, f.cause) for f in findings] == ([("warning", "nvcc-not-found")] if hinted else [])
    assert all("compilers = true" in f.message and "server → kernels" in f.message for f in findings)


def test_there_is_no_hint_for_a_test_file_a_package_with_a_recipe_or_an_image_with_compilers(root, cache):
    source = "from torch.utils.cpp_extension import load"
    write(install(root, "other", "other/tests/test_jit.py"), source)
    write(install(root, "kernels", "kernels/jit.py"), source)
    assert audit_image(root, cache, recipes=["kernels"]) == []
    for program in ("nvcc", "g++", "ninja"):
        (hint,) = audit_image(root, cache)
        assert f"has no {program}" in hint.message
        write(root / "bin" / program)
    assert audit_image(root, cache) == []
