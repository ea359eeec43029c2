"""Each engine builds the example of docs/guides/extras.md, and is compared with the built-in builder."""

import re

import pytest

from envkit.model.config import Config
from envkit.model.platforms import host_cpu
from envkit.store.cache import Cache
from envkit.support.files import remove
from tests.helpers import envkit, envkit_json
from tests.helpers.extras import OUTPUT, example
from tests.helpers.opening import open_image
from tests.helpers.rendered import SET_UP, differences, run, with_store_in_place


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["docker", "apptainer", "nix"])
def test_the_example_has_the_built_in_builders_files_and_runs_its_command(
    engine, tmp_path, warm_cache, monkeypatch
):
    with example(tmp_path) as definition, SET_UP[engine]() as env:
        for name, value in env.items():
            monkeypatch.setenv(name, value)
        wanted = open_image(str(definition), warm_cache).root
        native = "sif" if engine == "apptainer" else "oci"
        build = ("build", definition, "--engine", engine, "--format", native, "--out", tmp_path / "out")
        built = envkit_json(*build)
        found = open_image(built["images"][0]["path"], Cache(Config(cache_dir=tmp_path / "cache"))).root
        assert differences(engine, wanted, found) == set()
        assert (built["compiled"], built["cached"]) == (["program.count-gpus"], [])

        if engine == "docker":
            printed = run(["docker", "run", "--rm", "--network=none", f"envkit/tools:{host_cpu()}"])
        elif engine == "apptainer":
            printed = run(["apptainer", "run", "--userns", found])
        else:
            envkit("render", definition, "--platform", host_cpu(), "--out", tmp_path / "recipe")
            printed = run([*with_store_in_place(env), "nix", "run", "."], cwd=tmp_path / "recipe")
        assert re.fullmatch(OUTPUT, printed)

        if engine != "apptainer":  # It has no cache.
            again = envkit_json(*build)
            assert (again["compiled"], again["cached"]) == ([], ["program.count-gpus"])
    remove(tmp_path / "cache")
