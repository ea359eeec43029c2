"""The step that lays packages in a rendered recipe, beside the built-in builder."""

import json

from envkit import Stack
from envkit.in_image.rendered.roots import unpack_parts
from envkit.model.platforms import host_cpu
from tests.builder.test_trimming import library
from tests.helpers.images import listing
from tests.helpers.index import wheel
from tests.helpers.opening import open_image
from tests.helpers.stacks import define


def test_overlapping_and_trimmed_wheels_give_the_built_in_builders_files(tmp_path, warm_cache):
    code, sources = library(tmp_path / "libk.so", "sm_80 sm_90").read_bytes(), {}
    for name in ("one", "two", "three"):
        files = {f"{name}/libk.so": code, "notes/README.txt": name, f"{name}-1.data/data/share/x.txt": name}
        filename, data = wheel(name, "1", files=files)
        (tmp_path / filename).write_bytes(data)
        sources[name] = {"path": filename}
    keys = {"dependencies": list(sources), "sources": sources, "exclude_dependencies": ["hello-cuda"]}
    path = define(tmp_path, extends="hello-cuda-slim", platforms=[host_cpu()], trim_gpu_code=["two"], **keys)
    Stack.open(path).render(tmp_path / "out")

    plans = tmp_path / "out/plans/image"
    plan = json.loads((plans / f"{host_cpu()}.json").read_bytes())
    wheels = [part for part in plan["parts"] if part["name"] in sources]
    unpack_parts(wheels, plans, tmp_path / "root", plan)
    found, wanted = listing(tmp_path / "root"), listing(open_image(str(path), warm_cache).root)
    assert found.items() <= wanted.items()
    assert list(json.loads((tmp_path / "root/opt/envkit/trimmed.json").read_bytes())) == ["two"]
    assert (tmp_path / "root/opt/venv/share/x.txt").read_text() == wheels[-1]["name"]
