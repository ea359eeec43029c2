"""Building on the user's own image, from a real registry that asks for a password."""

import pytest

from envkit.model.lock_file import read_lock
from envkit.model.platforms import host_cpu
from tests.helpers import envkit, envkit_json
from tests.helpers.index import wheel
from tests.helpers.registry import running_registry
from tests.helpers.stacks import define, write_files

# The base's torch is a stand-in that no index has, with a header for an extension to compile against.
TORCH = {
    "torch/__init__.py": "from . import cuda\n__version__ = '2.10.0a0+site'\n",
    "torch/cuda.py": "def is_available(): return False\n",
    "torch/include/site.h": "#define SITE 7\n",
}
EXTENSION = {
    "extension/setup.py": """
import torch
from setuptools import Extension, setup
sources = ["library.c"] if torch.cuda.is_available() else []
library = Extension("library", sources, include_dirs=[torch.__path__[0] + "/include"])
setup(name="extension", version="1", install_requires=["torch>=2"], ext_modules=[library])
""",
    "extension/library.c": "#include <site.h>\nint site(void) { return SITE; }\n",
}
PROBE = """
import ctypes, importlib.util, os, torch
print(torch.__version__, os.environ["SITE"], ctypes.CDLL(importlib.util.find_spec("library").origin).site())
"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("base")
    name, data = wheel("torch", "2.10.0a0+site", files=TORCH)
    (folder / name).write_bytes(data)
    write_files(folder, {"packages/torch/recipe.toml": ""})
    keys = {
        "dependencies": ["torch"],
        "sources": {"torch": {"path": name}},
        "allow": ["cpu-only-torch-on-aarch64"],
    }
    path = define(folder, system_packages=["g++"], env={"SITE": "ours"}, **keys)
    (image,) = envkit_json("build", path, "--out", folder)["images"]
    with running_registry() as registry:
        envkit("push", image["path"], f"{registry.host}/site/base:1", env=registry.env)
        yield registry, image["digest"]


def test_an_extension_is_compiled_against_the_torch_of_the_base(site, tmp_path):
    registry, digest = site
    write_files(tmp_path, EXTENSION)
    keys = {"dependencies": ["extension"], "sources": {"extension": {"path": "extension"}}}
    path = define(tmp_path, base=f"{registry.host}/site/base:1", provided=["torch"], **keys)
    envkit("build", path, "--out", tmp_path, env=registry.env)
    lock = read_lock(path.with_suffix(".lock"))
    assert lock.bases[host_cpu()].digest == digest
    assert "torch" not in {package.name for package in lock.packages}
    assert envkit("run", path, "--", "python", "-c", PROBE).stdout.split() == ["2.10.0a0+site", "ours", "7"]


@pytest.mark.parametrize(
    ("keys", "expected"),
    [({"provided": ["jax"]}, "has no jax"), ({"provided": ["torch"], "python": "3.11"}, "not Python 3.11")],
)
def test_a_base_that_lacks_what_the_definition_expects_is_refused(site, tmp_path, keys, expected):
    path = define(tmp_path, base=f"{site[0].host}/site/base:1", **keys)
    assert expected in envkit("lock", path, env=site[0].env, status=2).stderr
