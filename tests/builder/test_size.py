from envkit.diagnose.sizes import sizes_in_file, sizes_in_folder, sizes_in_trees
from envkit.store.packing import pack
from tests.helpers import envkit, envkit_json
from tests.helpers.hello import hello_image
from tests.helpers.images import make_image, make_tree, noise
from tests.helpers.opening import open_image

SITE = "opt/venv/lib/python3.12/site-packages"
RECORD = b"pkg/a.py,,\npkg/big.so,,\npkg/copy.so,,\n../../../bin/tool,,\n"
FILES = {
    f"{SITE}/My_Pkg-1.0.dist-info/RECORD": RECORD,
    f"{SITE}/pkg/a.py": bytes(10),
    f"{SITE}/pkg/__pycache__/a.cpython-312.pyc": bytes(100),
    f"{SITE}/pkg/big.so": noise(600_000),
    f"{SITE}/pkg/copy.so": noise(600_000),
    "opt/venv/bin/tool": bytes(1000),
    "var/lib/dpkg/info/libzeros:amd64.list": b"/usr\n/usr/lib/zeros\n/usr/lib/link\n",
    "usr/lib/zeros": bytes(2_000_000),
    "usr/lib/link": "zeros",
    "opt/python/bin/python": bytes(50_000),
}
EXPECTED = [("libzeros", 2_000_000), ("my-pkg", 1_201_110 + len(RECORD)), ("python", 50_000)]


def test_each_file_counts_for_its_package_in_every_form_of_an_image(cache, tmp_path):
    image = make_image(cache, make_tree(cache, "all", FILES))
    pack(image, "sif", tmp_path / "sif", cache)
    pack(image, "oci", tmp_path / "oci", cache)
    in_file = sizes_in_file(tmp_path / "sif")
    in_layout = sizes_in_folder(open_image(tmp_path / "oci", cache).root)
    for sizes in (sizes_in_trees(image.trees), in_file, in_layout):
        assert [(it.name, it.bytes) for it in sizes[:3]] == EXPECTED
        assert [it.name for it in sizes[3:]] == ["other files"]
    assert in_file[0].packed_bytes < 10_000
    assert 600_000 <= in_file[1].packed_bytes < 601_000


def test_the_command_accounts_for_a_real_image():
    sif = hello_image("sif")
    packages = envkit_json("size", sif)["packages"]
    assert [it["bytes"] for it in packages] == sorted((it["bytes"] for it in packages), reverse=True)
    assert 0.98 < sum(it["packed_bytes"] for it in packages) / sif.stat().st_size <= 1
    sizes = {it["name"]: it["bytes"] for it in packages}
    assert sizes["other files"] < 0.02 * sum(sizes.values())
    of_stack = {it["name"]: it["bytes"] for it in envkit_json("size", "hello-cuda")["packages"]}
    assert of_stack | {"other files": 0} == sizes | {"other files": 0}
    lines = envkit("size", sif, "--top", 3).stdout.splitlines()
    assert lines[1].startswith(packages[0]["name"])
    assert lines[1].endswith(" " + "#" * 30)
    assert [line.split()[0] for line in lines[4:]] == [str(len(packages) - 3), "total"]
