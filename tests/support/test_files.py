import signal
import subprocess
import sys

import pytest

from envkit.support import files

KILLED_WHILE_WRITING = """
import os, pathlib, sys
from envkit.store.cache import Cache
from envkit.model.config import Config
from envkit.support.files import replacing
cache = Cache(Config(cache_dir=pathlib.Path(sys.argv[1])))
with cache.scratch("test"), replacing(pathlib.Path(sys.argv[2])) as staged:
    staged.mkdir()
    os.kill(os.getpid(), 9)
"""


def test_the_next_run_removes_what_a_killed_one_left_and_spares_a_living_one(cache, tmp_path):
    out = tmp_path / "out"
    with cache.scratch("living") as living, files.replacing(out / "image") as unfinished:
        unfinished.write_text("living")
        command = [sys.executable, "-c", KILLED_WHILE_WRITING, cache.config.cache_dir, out / "image"]
        assert subprocess.run(command).returncode == -signal.SIGKILL
        assert len(list(out.glob(".*.partial"))) == 2
        with cache.scratch("next"):
            files.write_text(out / "image", "next")
        assert living.exists()
    assert [path.read_text() for path in out.iterdir()] == ["living"]
    assert not list(cache.root.glob("tmp/scratch/*"))


@pytest.mark.parametrize("can_exchange", [True, False])
def test_a_folder_is_replaced_whole(tmp_path, monkeypatch, can_exchange):
    if not can_exchange:
        monkeypatch.setattr(files, "_exchange", lambda *_: False)
    for name in ("older", "newer"):
        with files.replacing(tmp_path / "image") as staged:
            (staged / name).mkdir(parents=True)
    assert sorted(tmp_path.rglob("*")) == [tmp_path / "image", tmp_path / "image/newer"]
