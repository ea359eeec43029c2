"""What kind of file system a path is on, and undoing a FUSE mount."""

import os
import re
import shutil
import subprocess
from pathlib import Path

from envkit.support import process

_NETWORK = re.compile(
    r"nfs4?|lustre|gpfs|beegfs|ceph|cifs|smb3|panfs|wekafs|dvs|afs|glusterfs|pvfs2"
    r"|fuse\.(sshfs|glusterfs|ceph-fuse|daos|juicefs|gcsfuse|s3fs|quobyte)"
)


def nearest_existing(path: Path) -> Path:
    """A folder that does not exist yet is judged by the one in which it would be made."""
    return next(filter(os.path.exists, (path, *path.parents)))


def file_system(path: Path, top: Path = Path("/")) -> str:
    """Its type, such as `ext4`. Empty if the kernel does not say."""
    try:
        table = (top / "proc/self/mounts").read_text(errors="surrogateescape")
    except OSError:
        return ""
    real, found = f"{os.path.realpath(path)}/", ""
    # A mount is listed after those that it covers.
    for point, kind in re.findall(r"^\S+ (\S+) (\S+)", table, re.M):
        if real.startswith(
            re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), point).rstrip("/") + "/"
        ):
            found = kind
    return found


def is_network(kind: str) -> bool:
    return bool(_NETWORK.fullmatch(kind))


def is_noexec(path: Path) -> bool:
    return bool(os.statvfs(nearest_existing(path)).f_flag & getattr(os, "ST_NOEXEC", 0))


def unmount_command() -> list[str] | None:
    """It takes the mount point, and does not wait for those who still use it."""
    if os.geteuid() == 0 and (umount := shutil.which("umount")):
        return [umount, "-l"]
    fusermount = shutil.which("fusermount3") or shutil.which("fusermount")
    return [fusermount, "-u", "-z"] if fusermount else None


def unmount(point: Path) -> None:
    if command := unmount_command():
        process.start([*command, point], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL).wait()
