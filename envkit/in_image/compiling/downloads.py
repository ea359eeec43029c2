"""Offers a build, with no network, the locked files that it would download.

CMake's files are made to name local URLs, and Cargo reads crates from a folder. Run as a program, this
stands in for git, and clones local repositories.
"""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Literal, NoReturn, TypedDict

from ..common import layout
from .notes import note

LOCAL = f"{layout.BUILD}/downloads"
"""`https://host/path` is offered as `https/host/path` in this folder."""
_GIT = "/usr/bin/git"
_WANTED_FROM = ".envkit-wanted-from"
_CARGO_CONFIG = f"""\
[source.crates-io]
replace-with = "locked"

[source.locked]
directory = "{LOCAL}/crates"
"""


class Download(TypedDict):
    kind: Literal["url", "git", "crate"]
    file: str
    sha256: str
    url: str
    rev: str


def _local(url: str) -> Path:
    return Path(LOCAL, url.replace("://", "/", 1))


def public_url(text: str) -> str:
    """The URL that a local one stands for."""
    return re.sub(rf"^(?:file://)?{LOCAL}/(\w+)/", r"\1://", text)


def _repository(url: str) -> Path:
    return Path(LOCAL, "git", re.sub(r"\W+", "-", public_url(url).lower().rstrip("/").removesuffix(".git")))


def _tag(rev: str) -> str:
    """The local commit has another hash, and git would not take a hash for the name of a tag."""
    return f"commit-{rev}" if re.fullmatch(r"[0-9a-f]{6,40}", rev) else rev


def _name_local_urls(folder: Path, downloads: list[Download]) -> None:
    """The rest of a URL often holds variables, so only the scheme and the host are replaced."""
    hosts = {"/".join(it["url"].split("/")[:3]) + "/" for it in downloads if it["kind"] == "url"}
    for path in (*folder.rglob("CMakeLists.txt"), *folder.rglob("*.cmake")) if hosts else ():
        if path.is_file() and not path.is_symlink():
            text = before = path.read_bytes()
            for host in hosts:
                text = text.replace(host.encode(), f"file://{_local(host)}/".encode())
            if text != before:
                path.write_bytes(text)


def _commit(download: Download, downloads: list[Download], env: dict[str, str]) -> None:
    repository, tree = _repository(download["url"]), Path(LOCAL, "tree")
    shutil.rmtree(tree, ignore_errors=True)
    shutil.unpack_archive(download["file"], tree, "tar")
    _name_local_urls(tree, downloads)
    identity = {"NAME": "envkit", "EMAIL": "envkit@localhost", "DATE": f"{layout.SOURCE_DATE} +0000"}
    env = env | {f"GIT_{role}_{key}": it for role in ("AUTHOR", "COMMITTER") for key, it in identity.items()}
    subprocess.run([_GIT, "init", "--quiet", "--bare", repository], env=env, check=True)
    commands = [["add", "--all", "--force"], ["commit", "--quiet", "--allow-empty", "--message=Locked"]]
    commands += [["tag", _tag(download["rev"])]] if download["rev"] != "HEAD" else []
    for command in commands:
        subprocess.run([_GIT, "--git-dir", repository, "--work-tree", tree, *command], env=env, check=True)


def _add_crate(download: Download) -> None:
    crates = Path(LOCAL, "crates")
    shutil.unpack_archive(download["file"], crates, "gztar")
    checksum = {"files": {}, "package": download["sha256"]}
    (crates / Path(download["file"]).stem / ".cargo-checksum.json").write_text(json.dumps(checksum))


def offer(downloads: list[Download], source: Path, env: dict[str, str]) -> None:
    shutil.rmtree(LOCAL, ignore_errors=True)
    _name_local_urls(source, downloads)
    for download in downloads:
        if download["kind"] == "git":
            _commit(download, downloads, env)
        elif download["kind"] == "crate":
            _add_crate(download)
        else:
            _local(download["url"]).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(download["file"], _local(download["url"]))
    if any(download["kind"] == "crate" for download in downloads):
        (cargo := Path(env["HOME"], ".cargo")).mkdir(exist_ok=True)
        (cargo / "config.toml").write_text(_CARGO_CONFIG)


def _lacking(url: str, rev: str) -> NoReturn:
    print(f"fatal: a compile has no network, and the lock lacks {rev} of {url}", file=sys.stderr)
    note("download", git=url, rev=rev)
    sys.exit(128)


def _git(arguments: list[str]) -> None:
    if "checkout" in arguments and Path(_WANTED_FROM).exists():
        revs = [word for word in arguments[arguments.index("checkout") + 1 :] if not word.startswith("-")]
        _lacking(Path(_WANTED_FROM).read_text(), (revs or ["HEAD"])[0])
    remote = [word for word in arguments if re.match(r"(?!file:)\w+://|git@", public_url(word))]
    if "clone" in arguments and remote:
        url = public_url(remote[0])
        if _repository(url).exists():
            arguments[arguments.index(remote[0])] = f"file://{_repository(url)}"
        elif "--no-checkout" in arguments and arguments[-1] != remote[0]:
            # CMake names the revision only in its next command.
            Path(arguments[-1]).mkdir(parents=True, exist_ok=True)
            Path(arguments[-1], _WANTED_FROM).write_text(url)
            return
        else:
            branch = re.search(r" (?:-b|--branch)[ =](\S+)", " ".join(arguments))
            _lacking(url, branch[1] if branch else "HEAD")
    job = json.loads(Path(layout.BUILD, "job.json").read_bytes())
    for rev in {download["rev"] for download in job.get("downloads", []) if download["rev"]}:
        arguments = [_tag(rev) + it[len(rev) :] if it.partition("^")[0] == rev else it for it in arguments]
    os.execv(_GIT, [_GIT, *arguments])


if __name__ == "__main__":
    _git(sys.argv[1:])
