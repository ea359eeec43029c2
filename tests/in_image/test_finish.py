import os
import subprocess
import sys

import pytest

from envkit.in_image.common import layout
from envkit.in_image.root import bytecode
from envkit.in_image.root.driver_stub import driver_stub
from envkit.in_image.root.finish import Finish, finish
from envkit.model.platforms import host_cpu
from tests.helpers import require

SITE = layout.site_packages("3.12")


def test_a_file_that_replaces_a_module_of_its_size_is_the_one_imported(tmp_path):
    (site := tmp_path / SITE[1:]).mkdir(parents=True)
    (site / "tool.py").write_text("print('old')\n")
    bytecode.main(str(tmp_path))
    files = {f"{SITE}/tool.py": "print('new')\n"}
    finish(tmp_path, Finish(files=files, links={}, folders=[], site_packages=SITE, debian=False, emulate=""))
    os.utime(site / "tool.py", (layout.EPOCH, layout.EPOCH))
    assert subprocess.check_output([sys.executable, "-B", "-c", "import tool"], cwd=site) == b"new\n"


@pytest.mark.parametrize(
    "text",
    [
        "-" * 100_000 + "1",
        "1+" * 100_000 + "1",
        "(" * 1000,
        "x" + ".y" * 100_000,
        "lambda:" * 1200 + "1",
        "\0",
    ],
    ids=lambda text: repr(text[:4]),
)
def test_a_module_that_overflows_the_compiler_gets_no_bytecode_and_its_neighbour_does(tmp_path, text):
    (site := tmp_path / SITE[1:]).mkdir(parents=True)
    (site / "huge.py").write_text(text)
    (site / "plain.py").touch()
    subprocess.run([sys.executable, "-S", "-B", "-P", bytecode.__file__, tmp_path], check=True)
    assert [path.name.partition(".")[0] for path in site.rglob("*.pyc")] == ["plain"]


def test_what_links_to_the_drivers_stub_asks_for_the_real_driver(tmp_path):
    header = b"CUresult cuInit(unsigned);\n#define cuMemcpy __CUDA_API_PTDS(cuMemcpy)\n"
    (tmp_path / "libcuda.so").write_bytes(driver_stub(header, host_cpu()))
    source = b"int cuInit(int), cuMemcpy_ptds(void); int main(void) { return cuInit(0) + cuMemcpy_ptds(); }"
    link = [require("gcc"), "-xc", "-", "-o", "user", "-L.", "-lcuda", "-Wl,--fatal-warnings"]
    subprocess.run(link, input=source, cwd=tmp_path, check=True)
    assert b"libcuda.so.1\0" in (tmp_path / "user").read_bytes()
    (tmp_path / "libcuda.so.1").symlink_to("libcuda.so")
    stub_library_error = 34
    assert (
        subprocess.call([tmp_path / "user"], env={"LD_LIBRARY_PATH": str(tmp_path)}) == 2 * stub_library_error
    )
