"""A shallow checkout of one commit with its submodules. git verifies the content against the commit."""

import os
import shutil
import subprocess
from collections.abc import Callable, Mapping
from pathlib import Path

from .locations import within_hosts

Capture = Callable[[list[str], Path, Mapping[str, str]], "subprocess.CompletedProcess[str]"]
"""Runs a command in a folder, with that whole environment."""


class GitError(Exception):
    pass


def _capture(argv: list[str], cwd: Path, env: Mapping[str, str]) -> "subprocess.CompletedProcess[str]":
    return subprocess.run(argv, cwd=cwd, env=env, capture_output=True, text=True)


def git(folder: Path, url: str, mirrors: Mapping[str, str], *arguments: str, capture: Capture) -> str:
    """`mirrors` maps URL prefixes. They may hold credentials, so they go by the environment."""
    settings = [("core.autocrlf", "false"), ("core.hooksPath", os.devnull), ("core.symlinks", "true")]
    settings += [(f"url.{mirror}.insteadOf", prefix) for prefix, mirror in within_hosts(mirrors).items()]
    if url.startswith("file:"):
        settings.append(("protocol.file.allow", "always"))
    env = {name: value for name, value in os.environ.items() if name not in ("GIT_DIR", "GIT_INDEX_FILE")}
    first = int(env.get("GIT_CONFIG_COUNT", 0))
    env |= {"GIT_TERMINAL_PROMPT": "0", "GIT_CONFIG_COUNT": str(first + len(settings))}
    for number, (key, value) in enumerate(settings, first):
        env |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
    done = capture(["git", *arguments], folder, env)
    if done.returncode:
        raise GitError(done.stderr.strip())
    return done.stdout


def checkout(
    url: str, revision: str, tag: str, folder: Path, mirrors: Mapping[str, str], capture: Capture = _capture
) -> dict[str, str]:
    """Returns the commit of each submodule by its path, and of the repository itself under ''."""

    def run(*arguments: str) -> str:
        return git(folder, url, mirrors, *arguments, capture=capture)

    folder.mkdir(parents=True)
    run("init", "--quiet", "--template=")
    run("remote", "add", "origin", url)
    # git picks the length of a short hash for each clone, and packages put it in their version.
    run("config", "core.abbrev", "7")
    try:
        run("fetch", "--quiet", "--no-tags", "--depth=1", "origin", revision)
    except GitError:
        # An abbreviated commit, or a server that sends no single commit, needs the whole history.
        run("fetch", "--quiet", "--no-tags", "origin", "+refs/heads/*:refs/all/*", "+refs/tags/*:refs/old/*")
    run("checkout", "--quiet", "--detach", f"{revision}^{{commit}}")
    if tag:
        run("update-ref", f"refs/tags/{tag}", "HEAD")
    try:
        run("submodule", "update", "--quiet", "--init", "--recursive", "--depth=1")
    except GitError:
        run("submodule", "update", "--quiet", "--init", "--recursive")
    commits = {"": run("rev-parse", "HEAD").strip()}
    for line in run(
        "submodule", "foreach", "--quiet", "--recursive", 'echo "$sha1 $displaypath"'
    ).splitlines():
        commit, _, path = line.partition(" ")
        commits[path] = commit
    for head in list((folder / ".git").rglob("HEAD")):
        if (head.parent / "objects").is_dir():  # These name the user and the addresses used.
            shutil.rmtree(head.parent / "logs", ignore_errors=True)
            (head.parent / "FETCH_HEAD").unlink(missing_ok=True)
    return commits
