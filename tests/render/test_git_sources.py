"""A rendered folder's bootstrap and source step, on this machine and with no engine."""

from envkit.model.lock import Git, Source, Use
from envkit.model.platforms import CPUS, NAMES, host_cpu
from envkit.render.folder import render
from envkit.store.downloads import Downloader
from tests.helpers.git import commit, git, git_daemon
from tests.helpers.rendered import changed_lock, run

PLACE = """
import sys; from pathlib import Path; sys.path.append("builder")
from inside.rendered import plans, sources
folder = Path("plans/compile-hello-cuda")
sources.place_source(plans.read_plan(folder), folder, Path(sys.argv[1]).resolve())
"""


def test_a_git_source_comes_from_a_mirror_with_its_submodules_or_from_nix(tmp_path, warm_cache):
    commit(tmp_path / "git/sub", {"note": "the submodule"})
    head = commit(tmp_path / "git/top", {"setup.py": "first"}, {"sub": tmp_path / "git/sub"})
    commit(tmp_path / "git/top", {"setup.py": "later"})
    origin = Git(url="https://git.example/top", commit=head, tag="v1")
    source = Source(name="hello-cuda", version="1", platforms=CPUS, git=origin, toolchain="c")
    locked, out = changed_lock(tmp_path / "git.lock", sources=(source,)), tmp_path / "out"
    render(locked, out, warm_cache)
    for package in locked.lock.select(Use.bootstrap(host_cpu())):
        (tmp_path / package.sha256).write_bytes(Downloader.of(warm_cache, locked).fetch(package).read_bytes())
    builder = out / "builder"
    env = {"ENVKIT_DOWNLOADS": str(tmp_path), "ENVKIT_ADDRESSES": str(out / "addresses.txt")}
    run([builder / NAMES[host_cpu()].debian / "busybox", "sh", builder / "bootstrap.sh", builder], env)

    with git_daemon(tmp_path / "git") as url:
        mirror = {"ENVKIT_MIRRORS": f"https://git.example/={url}/"}
        run([builder / "bin/python3", "-c", PLACE, "cloned"], env | mirror, cwd=out)
    assert (out / "cloned/source/setup.py").read_text() == "first"
    assert (out / "cloned/source/sub/note").read_text() == "the submodule"
    assert git(out / "cloned/source", "describe", "--tags") == "v1"

    run([builder / "bin/python3", "-c", PLACE, "adopted"], {"ENVKIT_CHECKOUT": f"{out}/plans"}, cwd=out)
    assert git(out / "adopted/source", "rev-parse", "--short", "HEAD") == head[:7]
