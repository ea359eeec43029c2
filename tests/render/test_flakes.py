"""Flakes are evaluated here, and built in tests/render/engines."""

import json
import sys
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from envkit.model.platforms import CPUS, host_cpu
from envkit.render.folder import render
from envkit.store.downloads import Downloader
from envkit.support import shipped
from tests.helpers.opening import open_locked
from tests.helpers.rendered import nix, run

ROOT = Path(__file__).parents[2]

# Stands in for nixpkgs. Its envkit is the one under test, and its fetchurl reads the tests' cache.
NIXPKGS = """{
  outputs = { self }: { legacyPackages = builtins.listToAttrs (map (system: { name = system; value = rec {
    runCommand = name: attributes: text: derivation (attributes // {
      inherit name system; builder = "/bin/sh"; args = [ "-ec" text ]; PATH = "/usr/bin:/bin";
    });
    fetchurl = { sha256, ... }: "BLOBS/${sha256}";
    fetchPypi = it: "${it.pname} ${it.version} ${it.platform}";
    mkShell = _: runCommand "shell" { } "";
    python313Packages = builtins.listToAttrs (map (name: { inherit name; value = ""; }) [ NAMES ]) // {
      buildPythonPackage = it: it.src;
      buildPythonApplication = it: runCommand "envkit-${it.version}" { } "mkdir $out; ln -s BIN $out/bin"
        // { inherit (it) dependencies; };
    };
  }; }) [ "x86_64-linux" "aarch64-linux" ]); };
}"""


@pytest.fixture(scope="module")
def env():
    with nix() as env:
        yield env


@pytest.mark.parametrize("path", sorted(shipped.LOCKFILES.glob("*.lock")), ids=lambda path: path.stem)
def test_every_shipped_lock_renders_to_a_flake_that_evaluates(path, env, tmp_path, warm_cache):
    locked = open_locked(str(path), warm_cache)
    render(locked, tmp_path, warm_cache)
    for cpu in locked.lock.stack.platforms:
        assert (tmp_path / f"plans/image/{cpu}.json").exists()
    # Nix clones git sources while it evaluates. A stand-in keeps this test off their servers.
    outputs = tmp_path / "builder/outputs.nix"
    outputs.write_text(
        outputs.read_text().replace("\nlet\n", "\nlet\n  fetchGit = it: it.rev + it.url;\n", 1)
    )
    run(["nix", "flake", "check", "--no-build", f"path:{tmp_path}"], env)


def test_the_repositorys_flake_offers_envkit_and_the_outputs_of_a_lock(tmp_path, warm_cache):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    needed = {it.name: it.specifier for it in map(Requirement, project["dependencies"])}
    locked = open_locked("hello-cuda", warm_cache)
    Downloader.of(warm_cache, locked).fetch_all(
        it for it in locked.lock.packages if it.name == "busybox-static"
    )
    text = NIXPKGS.replace("BLOBS", f"{warm_cache.root}/blobs").replace(
        "BIN", str(Path(sys.executable).parent)
    )
    (tmp_path / "flake.nix").write_text(text.replace("NAMES", " ".join(map(json.dumps, needed))))
    expression = f"""
        let flake = (import {ROOT}/flake.nix).outputs {{
          self = null; nixpkgs = (import {tmp_path}/flake.nix).outputs {{ self = null; }};
        }};
        stack = flake.lib.fromLock {{ lock = {locked.path}; system = "{host_cpu()}-linux"; }};
        in {{
          inherit (flake) apps;
          wheels = builtins.mapAttrs (_: it: it.default.dependencies) flake.packages;
          image = stack.packages.{host_cpu()}-linux.image.name;
        }}"""
    # The stand-in's programs are this machine's, so it builds with no sandbox.
    store = f"local?store={tmp_path}/store&state={tmp_path}/state&log={tmp_path}/log"
    with nix() as env:
        words = ["nix", "eval", "--store", store, "--option", "sandbox", "false", "--impure", "--json"]
        found = json.loads(run([*words, "--expr", expression], env))
    assert found["image"] == f"hello-cuda-{host_cpu()}.oci"
    for cpu in CPUS:
        assert found["apps"][f"{cpu}-linux"]["default"]["program"].endswith("/bin/envkit")
        wheels = [wheel.split() for wheel in found["wheels"][f"{cpu}-linux"] if wheel]
        assert wheels
        for name, version, platform in wheels:
            assert version in needed[name.replace("_", "-")]
            assert platform.endswith(cpu)
