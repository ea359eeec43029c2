"""A changed byte in an image must be a decision. Whoever changes this digest says why in the commit."""

import hashlib
import os
from pathlib import Path

import pytest

from envkit.model.platforms import host_cpu
from tests.helpers.opening import open_image

LOCK = Path(__file__).parents[1] / "fixtures/release-0.1/tiny.lock"
DIGEST = "d4fdd849973f4db8867545316142b7a662cc75a023ad8c7eb8afbaa1ca279a38"


def describe(path):
    if path.is_symlink():
        return f"link {os.readlink(path)}"
    content = "folder" if path.is_dir() else hashlib.sha256(path.read_bytes()).hexdigest()
    return f"{path.stat().st_mode & 0o7777:o} {content}"


@pytest.mark.skipif(host_cpu() != "x86_64", reason="the digest is that of a build on x86_64")
def test_the_files_of_a_small_image_outside_opt_envkit_have_this_digest(warm_cache):
    root = open_image(str(LOCK), warm_cache).root
    paths = sorted(path for path in root.rglob("*") if not path.is_relative_to(root / "opt/envkit"))
    listing = "".join(f"{path.relative_to(root)} {describe(path)}\n" for path in paths)
    assert len(paths) > 1000
    assert hashlib.sha256(listing.encode()).hexdigest() == DIGEST
