"""What is taken from a local folder."""

import io
import tarfile

import pytest

from envkit.support.source_folders import archive_folder, folder_digest, source_files
from tests.helpers.git import commit, git
from tests.helpers.stacks import write_files

PRIVATE_KEY = "-----BEGIN OPENSSH PRIVATE KEY-----\nmade-up\n"


@pytest.fixture(autouse=True)
def _no_users_git_settings(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "settings"))
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "settings/gitconfig"))


def names(folder, whole=False):
    return {str(path.relative_to(folder)) for path in source_files(folder, whole)}


def archived(folder):
    """Each file's content, or each link's target."""
    archive_folder(folder, out := io.BytesIO(), whole=True)
    with tarfile.open(fileobj=io.BytesIO(out.getvalue())) as tar:
        return {it.name[7:]: it.linkname or tar.extractfile(it).read() for it in tar}


@pytest.mark.parametrize("worktree", [False, True])
def test_a_source_has_the_files_that_git_would_add(tmp_path, worktree):
    repo = tmp_path / "repo"
    commit(repo, {"a/pkg/forced.log": "", "a/pkg/out/forced": "", "a/pkg/tracked.mine": ""})
    commit(repo, {".gitignore": "*.log\nout/\n/a/pkg/anchored\n", "a/.gitignore": "*.tmp\n!kept.log\n"})
    write_files(repo, {".git/info/exclude": "*.local\n"})
    write_files(tmp_path, {"settings/git/ignore": "*.mine\n"})
    if worktree:
        git(repo, "worktree", "add", "--quiet", repo := tmp_path / "second")
    loose = ["x.py", "x.log", "kept.log", "again.tmp", "x.tmp", "x.local", "x.mine", "out/new"]
    loose += ["anchored", "sub/anchored"]
    write_files(source := repo / "a/pkg", dict.fromkeys(loose, "") | {".gitignore": "!again.tmp\n"})
    by_git = git(source, "ls-files", "--cached", "--others", "--exclude-standard").split()
    assert names(source) == set(by_git)
    assert {"forced.log", "out/forced", "kept.log", "again.tmp"} < names(source)


def test_ignore_files_count_where_git_is_missing_and_not_for_a_folder_that_is_itself_ignored(
    tmp_path, monkeypatch
):
    commit(tmp_path, {".gitignore": "*.log\nvendor/\n"})
    write_files(tmp_path, dict.fromkeys(["pkg/a.py", "pkg/a.log", "vendor/lib/a.py"], ""))
    monkeypatch.setenv("PATH", "")
    assert names(tmp_path / "pkg") == names(tmp_path / "vendor/lib") == {"a.py"}


@pytest.mark.parametrize("whole", [False, True])
def test_secrets_are_left_out_and_named(tmp_path, whole, caplog):
    plain = {".env.example": "HF_TOKEN=", "credentials/api.py": "", "ca.pem": "-----BEGIN CERTIFICATE-----"}
    write_files(tmp_path, plain | {"versions.env": "CUDA=13.0", "keys.py": PRIVATE_KEY})
    before = names(tmp_path, whole), folder_digest(tmp_path, whole)
    secrets = {".ENV": "", "a/.env.prod": "", ".ssh/config": "", "deploy": PRIVATE_KEY, "x.pem": PRIVATE_KEY}
    write_files(tmp_path, secrets | {"token": "hf_" + "a" * 30, "prod.env": "WANDB_API_KEY=0123456789\n"})
    assert (names(tmp_path, whole), folder_digest(tmp_path, whole)) == before
    assert len(before[0]) == 5 and not caplog.text
    archive_folder(tmp_path, io.BytesIO(), whole)
    assert ".ENV" in caplog.text and "4 more may hold a secret" in caplog.text


@pytest.mark.parametrize("whole", [False, True])
def test_job_files_never_count(tmp_path, whole):
    script = "#!/bin/bash\n" + "#SBATCH --nodes=1\n" * 40 + "# Written by `envkit job`. Submit it.\n"
    write_files(tmp_path, {"job.sh": script, "slurm-7.out": "", "envkit.o7": "", "own.sh": "#!/bin/bash\n"})
    assert names(tmp_path, whole) == {"own.sh"}


def test_a_whole_folder_keeps_the_users_images_and_names_envkits(tmp_path, caplog):
    write_files(tmp_path, {"shard.squashfs": "hsqs", "stack-x86_64.squashfs": "hsqs"})
    assert archived(tmp_path) == {"shard.squashfs": b"hsqs"}
    assert "stack-x86_64.squashfs is an image that envkit built" in caplog.text


def test_a_whole_folder_holds_no_link_that_leads_nowhere(tmp_path, caplog):
    write_files(tmp_path, {"blobs/1": "weights", "blobs/more/2": "two", "snapshot/a": "a", "id_rsa": "key"})
    links = {
        "model": "../blobs/1",
        "absolute": tmp_path / "blobs/1",
        "more": "../blobs/more",
        "alias": "a",
        "python": "/opt/venv/bin/python",
        "gone": "../blobs/3",
        "up": "..",
        "innocent": "../id_rsa",
    }
    for name, target in links.items():
        (tmp_path / "snapshot" / name).symlink_to(target)
    files = {"a": b"a", "model": b"weights", "absolute": b"weights", "more/2": b"two"}
    assert archived(tmp_path / "snapshot") == files | {"alias": "a", "python": links["python"], "up": ".."}
    assert all(f"snapshot/{name}" in caplog.text for name in ("gone", "up", "innocent"))
