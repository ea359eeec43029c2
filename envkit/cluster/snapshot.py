"""`--snapshot`: a job sees a copy of the project in the project's place.

The copy links to all that is no source, such as data and checkpoints. What the job adds to the copy is moved
into the project when it ends. Binding file by file would not do: a mount is lost when its file is replaced.
"""

import logging
import os
import re
import shutil
import tempfile
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath

from envkit.cluster.job import Job
from envkit.container.scripts import quote
from envkit.sandbox.runner import Bind
from envkit.support.errors import InputError
from envkit.support.files import MIB
from envkit.support.project_files import CODE, commit_of, project_files

log = logging.getLogger(__name__)

FOLDER = ".envkit-snapshots"
"""In the project, so that output is moved within one file system, and no `prune` can take it."""
_LIVE = "/opt/envkit-live"
_SOURCE = re.compile(rf"{CODE.pattern}|.*\.(py|pyi|sh|ya?ml|toml|json|cfg|ini|conf|gin|jinja2?|j2)")
_LARGEST_SOURCE = 16 * MIB


def with_snapshot(job: Job, editable: Sequence[Path]) -> Job:
    """It covers the checkouts in `editable`, and the project that the working folder is in."""
    here, home = Path(job.container.workdir), Path.home().resolve()
    within = [folder for folder in (here, *here.parents) if not home.is_relative_to(folder)]
    project = next((folder for folder in within if (folder / ".git").exists()), None)
    folders = {*editable, *([project] if project else within[:1])}
    if not folders:
        raise InputError(f"--snapshot would copy all of {here}.", remedy="Submit from the project's folder.")
    tops = sorted(folder for folder in folders if folders.isdisjoint(folder.parents))
    # The working folder and the checkouts are bound at their own paths, where the copies now go.
    binds = [
        bind
        for bind in job.container.binds
        if not (bind.host in (here, *editable) and any(map(Path(bind.inside).is_relative_to, tops)))
    ]
    snapshots = []
    for number, top in enumerate(tops):
        live = PurePosixPath(_LIVE, str(number))
        snapshots.append((top, copy := _copy(top, live)))
        binds += [Bind(copy, str(top), writable=True), Bind(top, str(live), writable=True)]
        log.info("The job sees %s as it is now, from %s.", top, copy)
    return replace(job, container=replace(job.container, binds=tuple(binds)), snapshots=tuple(snapshots))


def _copy(top: Path, live: PurePosixPath) -> Path:
    (top / FOLDER).mkdir(exist_ok=True)
    (top / FOLDER / ".gitignore").write_text("*\n")
    # Without git, only the name can tell a source from the output of an earlier run.
    in_git = bool(commit_of(top))
    frozen = {
        path
        for path in project_files(top)
        if path.lstat().st_size <= _LARGEST_SOURCE and (in_git or _SOURCE.fullmatch(path.name))
    }
    holding = {parent for path in frozen for parent in path.parents if parent.is_relative_to(top)} | {top}
    snapshot = Path(tempfile.mkdtemp(prefix=time.strftime("%Y%m%d-%H%M%S-"), dir=top / FOLDER))
    for folder in sorted(holding):
        (made := snapshot / "files" / folder.relative_to(top)).mkdir()
        shutil.copymode(folder, made)
        for path in folder.iterdir():
            if path in frozen and not path.is_symlink():
                shutil.copy2(path, made / path.name)
            elif path.is_symlink():
                (made / path.name).symlink_to(os.readlink(path))
            elif path not in holding and path.name not in (FOLDER, "__pycache__"):
                (made / path.name).symlink_to(live / path.relative_to(top))
    (snapshot / "live").write_text(str(live))
    return snapshot / "files"


def return_outputs(top: Path, copy: Path) -> str:
    """Bash that moves what is new in the copy into the project. A link stays, for a job that is requeued."""
    live = copy.with_name("live")
    move = '[[ ! -d $1/$0 ]] && mv --update -T "$0" "$1/$0" && [[ ! -e $0 ]] && ln -s "$2/$0" "$0"'
    return (
        f"(cd {quote(copy)} && find . -mindepth 1 -name __pycache__ -prune -o ! -type l -newer ../live "
        f"-exec bash -c {quote(move)} {{}} {quote(top)} {quote(live.read_text())} \\; -prune)"
    )
