"""The cache on real NFS between two virtual machines, whose locks do not reach each other."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from tests.helpers import require, unavailable
from tests.helpers.guests import NFS, guests

# Unpacked for the guest and not installed, since installing them starts their servers.
PACKAGES = ("nfs-kernel-server", "rpcbind", "libwrap0")
SERVE = """set -e
export PATH=$PATH:/share/nfs/usr/sbin:/share/nfs/sbin LD_LIBRARY_PATH=/share/nfs/usr/lib/x86_64-linux-gnu
mkdir -p /var/lib/nfs /run/rpcbind /tmp/export; touch /etc/exports /var/lib/nfs/etab /var/lib/nfs/rmtab
echo _rpc:x:999:999::/:/bin/false >> /etc/passwd
mount -t tmpfs export /tmp/export; mount -t nfsd nfsd /proc/fs/nfsd
rpcbind
exportfs -o rw,no_root_squash,fsid=1,insecure '*:/tmp/export'
rpc.mountd -N 4 --port 20048
rpc.nfsd -N 4 2
"""
OPTIONS = "vers=3,proto=tcp,port=2049,mountproto=tcp,mountport=20048,nolock,local_lock=all"


@pytest.mark.slow
def test_two_nodes_agree_on_each_entry_and_prune_spares_the_other_s_image():
    with guests(modules=NFS, memory="1G") as (login, node):
        download = subprocess.run(
            [require("apt-get"), "download", *PACKAGES], cwd=login.share, capture_output=True
        )
        if download.returncode:
            unavailable(download.stderr.decode())
        for package in login.share.glob("*.deb"):
            subprocess.run(["dpkg-deb", "--extract", package, login.share / "nfs"], check=True)
        login.run(f"enter /host sh -c {shlex.quote(SERVE)}")
        mount = f"mount -i -t nfs -o {OPTIONS},addr={login.address} {login.address}:/tmp/export /mnt/nfs"
        for guest in (login, node):
            assert "local_lock=all" in guest.run(f"mkdir /mnt/nfs && enter /host {mount} && cat /proc/mounts")
        python = ["env", f"PYTHONPATH={Path(__file__).parents[3]}", sys.executable]
        script = shlex.join([*python, str(Path(__file__).with_name("on_nfs.py"))])
        waits = [
            login.start(f"enter /host {script} login job"),
            node.start(f"enter /host {script} job login"),
        ]
        results = [wait() for wait in waits]
    assert [status for status, _ in results] == [0, 0], results
    first, second = (re.findall(r"agreed: .*", output) for _, output in results)
    assert first == second != []
