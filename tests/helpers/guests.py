"""Two virtual machines on a link of their own, for what needs a kernel's real RDMA or NFS.

    with guests("aarch64", modules=RDMA, disk=squashfs) as (first, second):
        server = first.start("…")
        assert "…" in second.run(f"… {first.address}")

They run Debian's kernel under qemu's emulation, with busybox, and reach nothing but each other.
In each, /share is the host's folder `share`, /host is all of the host, read-only, and /disk is `disk`.
`enter FOLDER COMMAND…` runs a command with such a folder as its root, and with /tmp, /run, /mnt and /dev.
"""

import contextlib
import functools
import itertools
import lzma
import os
import re
import shutil
import socket
import subprocess
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path

import platformdirs

from tests.helpers import require, unavailable
from tests.helpers.engines import short_folder

RDMA = ("crc32_generic", "rdma_rxe", "ib_uverbs")
NFS = ("nfsd", "nfsv3", "nfsv4")
_ALWAYS = ("virtio_pci", "virtio_net", "virtio_blk", "9pnet_virtio", "9p", "squashfs", "overlay")
_MACHINES = {
    "x86_64": ("amd64", "ttyS0", ["-machine", "q35", "-cpu", "Nehalem"]),
    "aarch64": ("arm64", "ttyAMA0", ["-machine", "virt", "-cpu", "neoverse-n1"]),
}
_PATIENCE = 1800

_INIT = """#!/bin/busybox sh
/bin/busybox --install -s /bin
mkdir -p /proc /sys /tmp /run /mnt /share /host /disk
mount -t proc proc /proc; mount -t sysfs sys /sys; mount -t devtmpfs dev /dev
mkdir /dev/shm; for folder in /dev/shm /tmp /run /mnt; do mount -t tmpfs tmp $folder; done
mount --make-shared /mnt
ln -s /proc/self/fd /dev/fd
for module in /modules/*; do insmod $module; done
mount -t 9p -o trans=virtio,msize=512000 share /share
mount -t 9p -o trans=virtio,msize=512000,ro,cache=loose host /host
[ ! -e /dev/vda ] || mount -t squashfs -o ro /dev/vda /disk
hostname $name; ip link set lo up; ip address add $address/24 dev eth0; ip link set eth0 up
echo 0 >/share/$name-0.status
while read -r number; do
    file=/share/$name-$number
    (sh $file.sh </dev/null >$file.out 2>&1; echo $? >$file.status) &
done
"""
_ENTER = """#!/bin/sh
root=/roots$(echo "$1" | tr / -); lower=$1; shift
if [ ! -d $root ]; then
    mkdir -p $root $root.layers; mount -t tmpfs tmp $root.layers; mkdir $root.layers/upper $root.layers/work
    mount -t overlay -o lowerdir=$lower,upperdir=$root.layers/upper,workdir=$root.layers/work overlay $root
    for folder in /proc /sys /dev /tmp /run /mnt /share; do
        mkdir -p $root$folder; mount --rbind $folder $root$folder
    done
fi
PATH=/opt/venv/bin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin exec /bin/chroot $root "$@"
"""


@dataclass
class Guest:
    name: str
    address: str
    share: Path
    machine: subprocess.Popen
    numbers: itertools.count = field(default_factory=lambda: itertools.count(1))

    def start(self, script):
        """Starts a script in busybox's shell. What it returns waits, and gives the status and output."""
        number = next(self.numbers)
        (self.share / f"{self.name}-{number}.sh").write_text(script)
        self.machine.stdin.write(b"%d\n" % number)
        self.machine.stdin.flush()
        return lambda: (self.wait(number), (self.share / f"{self.name}-{number}.out").read_text())

    def run(self, script, status=0):
        found, output = self.start(script)()
        assert found == status, output
        return output

    def wait(self, number):
        path, deadline = self.share / f"{self.name}-{number}.status", time.monotonic() + _PATIENCE
        while not (path.exists() and path.read_text()):
            console = self.share / f"{self.name}.console"
            assert self.machine.poll() is None and time.monotonic() < deadline, console.read_text()[-3000:]
            time.sleep(0.1)
        return int(path.read_text())


@contextlib.contextmanager
def guests(cpu="x86_64", modules=(), disk=None, memory="384M"):
    """`modules` are the kernel's, such as RDMA or NFS. `disk` is a squashfs file."""
    architecture, console, machine = _MACHINES[cpu]
    qemu, system = require(f"qemu-system-{cpu}"), _debian_files(architecture)
    with short_folder("guests") as share, contextlib.ExitStack() as running:
        _write_initramfs(system, (*_ALWAYS, *modules), share / "initramfs")
        argv = ["nice", qemu, *machine, "-m", memory, "-nodefaults", "-display", "none", "-no-reboot"]
        argv += [
            "-serial",
            "stdio",
            "-kernel",
            *system.glob("boot/vmlinuz-*"),
            "-initrd",
            share / "initramfs",
        ]
        argv += ["-virtfs", f"local,path={share},mount_tag=share,security_model=none"]
        argv += ["-virtfs", "local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap"]
        if disk:
            argv += ["-drive", f"file={disk},format=raw,if=virtio,readonly=on"]
        pair = []
        for number, end in enumerate(socket.socketpair(), 1):
            name, address = f"guest{number}", f"192.0.2.{number}"
            boot = (
                f"console={console} quiet panic=-1 mitigations=off cryptomgr.notests {name=!s} {address=!s}"
            )
            boot += " no_timer_check"  # On a busy host the kernel takes its timer for broken.
            link = ["-netdev", f"socket,id=link,fd={end.fileno()}", "-append", boot]
            link += ["-device", f"virtio-net-pci,netdev=link,romfile=,mac=52:54:00:00:00:0{number}"]
            with end, (share / f"{name}.console").open("w") as log:
                process = subprocess.Popen(
                    [*argv, *link], stdin=subprocess.PIPE, stdout=log, stderr=log, pass_fds=[end.fileno()]
                )
            running.enter_context(process)
            running.callback(process.kill)
            pair.append(Guest(name, address, share, process))
        for guest in pair:
            guest.wait(0)
        yield pair


@functools.cache
def _debian_files(architecture):
    """The kernel and busybox, from this machine's own apt sources. They are kept between runs."""
    folder = platformdirs.user_cache_path("envkit-test-guests") / architecture
    if folder.exists():
        return folder
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        os.makedirs(f"{scratch}/lists/partial")
        options = [f"-oAPT::Architecture={architecture}", f"-oAPT::Architectures={architecture}"]
        options += [
            f"-oDir::State::Lists={scratch}/lists",
            f"-oDir::Cache={scratch}",
            "-oDir::State::status=/dev/null",
        ]

        def apt(program, *words):
            done = subprocess.run(
                [require(program), *options, *words], cwd=scratch, capture_output=True, text=True
            )
            return done.stdout if done.returncode == 0 else unavailable(f"{program} failed: {done.stderr}")

        apt("apt-get", "update")
        kernel = re.search(
            r"Depends: (linux-image-\S+)", apt("apt-cache", "depends", f"linux-image-{architecture}")
        )
        apt("apt-get", "download", kernel[1], "busybox-static")
        for package in Path(scratch).glob("*.deb"):
            subprocess.run(["dpkg-deb", "--extract", package, f"{scratch}/files"], check=True)
        os.rename(f"{scratch}/files", folder)
    return folder


def _write_initramfs(system, modules, path):
    files = {file.name.partition(".ko")[0].replace("-", "_"): file for file in system.rglob("*.ko*")}
    ordered = {}

    def add(name):
        """After those that it needs. One that has no file is built in."""
        if name in files and name not in ordered:
            data = files[name].read_bytes()
            data = lzma.decompress(data) if files[name].suffix == ".xz" else data
            for needed in re.search(rb"\0depends=([^\0]*)", data)[1].decode().split(","):
                add(needed.replace("-", "_"))
            ordered[name] = data

    for name in modules:
        add(name)
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch)
        for folder in ("bin", "dev", "modules"):
            (root / folder).mkdir()
        shutil.copy(next(system.rglob("bin/busybox")), root / "bin")
        for name, text in (("init", _INIT), ("bin/enter", _ENTER)):
            (root / name).write_text(text)
            (root / name).chmod(0o755)
        for number, (name, data) in enumerate(ordered.items()):
            (root / f"modules/{number:03}-{name}.ko").write_bytes(data)
        listing = "".join(f"{file.relative_to(root)}\n" for file in sorted(root.rglob("*")))
        pack = [require("cpio"), "--quiet", "--create", "--format=newc", "--owner=0:0"]
        path.write_bytes(subprocess.check_output(pack, input=listing.encode(), cwd=root))
