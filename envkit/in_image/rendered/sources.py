"""Puts a locked source and its job where the build expects them."""

import json
import os
import shlex
import shutil
import tarfile
import tempfile
from pathlib import Path

from ..common import git
from ..root.archives import unpack_source
from .download import certificates, fetch, prefix_mirrors
from .plans import BUILDER, SECRETS, Git, SourcePlan, StepError, setting


def _use_bootstrapped_git(scratch: Path) -> None:
    """Debian's git lies under another prefix here, so each of its programs starts through the loader."""
    core, programs = BUILDER / "system/usr/lib/git-core", scratch / "bin"
    programs.mkdir()
    for name in ("git", "git-remote-http", "git-remote-https"):
        words = shlex.join([f"{BUILDER}/bin/loader", f"{core}/{name}"])
        (programs / name).write_text(f'#!{BUILDER}/bin/sh\nexec {words} "$@"\n')
        (programs / name).chmod(0o755)
    for name in ("git-submodule", "git-sh-setup", "git-sh-i18n"):
        (programs / name).symlink_to(core / name)
    (scratch / ".netrc").symlink_to(SECRETS / "netrc")
    (scratch / "ca.pem").write_text(certificates())
    os.environ.update(
        PATH=f"{programs}:{BUILDER}/bin",
        HOME=str(scratch),
        GIT_EXEC_PATH=str(programs),
        GIT_SSL_CAINFO=str(scratch / "ca.pem"),
    )


def _adopt(tree: Path, origin: Git, folder: Path) -> None:
    """Nix's checkout has no `.git`. This much of one answers a package that asks for its commit."""
    shutil.copytree(tree, folder, symlinks=True)
    folder.chmod(0o755)
    files = {"HEAD": origin["commit"], "config": "[core]\nabbrev = 7", "objects/.keep": "", "refs/.keep": ""}
    for name, text in files.items():
        (folder / ".git" / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / ".git" / name).write_text(f"{text}\n")


def _git_archive(origin: Git, scratch: Path) -> Path:
    if checkout := setting("CHECKOUT", ""):
        _adopt(Path(checkout), origin, scratch / "source")
    else:
        _use_bootstrapped_git(scratch)
        try:
            git.checkout(origin["url"], origin["commit"], origin["tag"], scratch / "source", prefix_mirrors())
        except git.GitError as error:
            raise StepError(f"Cannot fetch {origin['commit']} from {origin['url']}:\n{error}") from None
    # Through an archive like any other source, which gives it the same modes and times.
    with tarfile.open(scratch / "source.tar", "w") as archive:
        archive.add(scratch / "source", "source")
    return scratch / "source.tar"


def place_source(plan: SourcePlan, plans: Path, build: Path) -> None:
    build.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=build) as scratch:
        if plan["git"]:
            unpack_source(_git_archive(plan["git"], Path(scratch)), build / "source")
        elif plan["archive"]:
            unpack_source(fetch(plan["archive"], plans, Path(scratch)), build / "source")
    (build / "job.json").write_text(json.dumps(plan["job"]))
