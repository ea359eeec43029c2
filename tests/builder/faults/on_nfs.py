"""What each guest of `test_nfs.py` runs, given its name and the other one. They meet through /share."""

import atexit
import fcntl
import sys
import time
from pathlib import Path

from envkit.images.file import FileImage
from envkit.model.config import Config
from envkit.store import kinds
from envkit.store.cache import Cache
from envkit.store.packing import pack
from envkit.store.prune import prune
from tests.helpers.images import make_image, make_tree, noise

ME, OTHER = sys.argv[1:3]
atexit.register(Path(f"/share/exited-{ME}").touch)
cache = Cache(Config(cache_dir=Path("/mnt/nfs/cache")))


def meet(step):
    Path(f"/share/{step}-{ME}").touch()
    while not Path(f"/share/{step}-{OTHER}").exists():
        if Path(f"/share/exited-{OTHER}").exists() and not Path(f"/share/{step}-{OTHER}").exists():
            sys.exit(f"The other guest stopped before {step}.")
        time.sleep(0.05)


def write_own_name(staged, key):
    meet(f"entry-{key}")
    if key % 2:
        staged.mkdir()
    (staged / "name" if key % 2 else staged).write_text(ME)


with open("/mnt/nfs/lock", "w") as shared:
    fcntl.flock(shared, fcntl.LOCK_EX | fcntl.LOCK_NB)
    meet("both-hold-one-lock")

with cache.in_use():
    assert not cache.tmp.is_relative_to("/mnt/nfs")
    winners = []
    for key in range(8):
        path = cache.entry(kinds.LOGS, str(key), lambda staged, key=key: write_own_name(staged, key))
        winners.append((path / "name" if key % 2 else path).read_text())
    image = make_image(cache, *(make_tree(cache, str(n), {str(n): noise(300_000, n)}) for n in range(4)))
    meet("pack")
    digest = pack(image, "sif", sif := cache.path(kinds.IMAGES) / "one/image.sif", cache)
    print("agreed:", winners, digest, sif.stat().st_ino)
    meet("packed")

if ME == "job":
    with cache.in_use(), sif.open("rb") as running:
        meet("running")
        meet("pruned")
        with FileImage(sif, cache).opened() as root:
            assert (root / "3").read_bytes() == noise(300_000, 3) and running.read()
    meet("ended")
else:
    meet("running")
    assert sif.parent in prune(cache, max_size=0).in_use
    meet("pruned")
    meet("ended")
    assert prune(cache, max_size=0).size == 0
