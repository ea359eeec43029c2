"""A real Slurm on loopback, whose nodes are daemons of the current user."""

import contextlib
import getpass
import os
import socket
import subprocess
import time

from tests.helpers import free_port, require
from tests.helpers.engines import daemon, short_folder

CONFIG = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={port}
SlurmUser={user}
SlurmdUser={user}
AuthType=auth/none
CredType=cred/none
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
ProctrackType=proctrack/linuxproc
TaskPlugin=task/{task}
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SlurmdParameters=config_overrides
PlugStackConfig=/dev/null
MailProg=/bin/true
ReturnToService=2
KillWait=120
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool-%n
TmpFS={folder}/spool-%n
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd-%n.pid
NodeName=DEFAULT CPUs=2 RealMemory=8000{gres}
{nodes}
{more}
PartitionName=main Nodes=ALL Default=YES State=UP
"""


@contextlib.contextmanager
def slurm(nodes=2, gpus=False, more=""):
    """Yields the variables that point Slurm's commands at it. The nodes are node1, node2 and so on.

    With `gpus`, each node has two stand-in GPUs and binds tasks to its two CPUs. `more` joins slurm.conf.
    """
    controller, worker = require("slurmctld"), require("slurmd")
    require("sbatch")
    names = [f"node{number + 1}" for number in range(nodes)]
    host = socket.gethostname().partition(".")[0]
    with short_folder("slurm") as folder, contextlib.ExitStack() as running:
        lines = (
            f"NodeName={name} NodeHostname={host} NodeAddr=127.0.0.1 Port={free_port()}" for name in names
        )
        (folder / "gres.conf").write_text(
            "Name=gpu File=/dev/null\nName=gpu File=/dev/zero\n" if gpus else ""
        )
        (folder / "slurm.conf").write_text(
            CONFIG.format(
                host=host,
                port=free_port(),
                user=getpass.getuser(),
                folder=folder,
                nodes="\n".join(lines),
                task="affinity" if gpus else "none",
                gres=" Gres=gpu:2" if gpus else "",
                more=f"GresTypes=gpu\n{more}" if gpus else more,
            )
        )
        if not subprocess.check_output([worker, "-V"], text=True).split()[-1].startswith("22."):
            (folder / "cgroup.conf").write_text("CgroupPlugin=disabled\n")
        variables = {"SLURM_CONF": str(folder / "slurm.conf")}
        env = os.environ | variables

        def ask(*argv):
            return subprocess.run(argv, env=env, capture_output=True, text=True).stdout

        def answers():
            return "UP" in ask("scontrol", "ping")

        running.enter_context(daemon([controller, "-D", "-i"], folder / "controller.log", answers, env))
        for name in names:

            def idle(name=name):
                return ask("sinfo", "--noheader", "--format=%t", f"--nodes={name}").strip() == "idle"

            running.enter_context(daemon([worker, "-D", "-N", name], folder / f"{name}.log", idle, env))
        try:
            yield variables
        finally:
            ask("scancel", "--partition=main")
            deadline = time.monotonic() + 60
            while ask("squeue", "--noheader") and time.monotonic() < deadline:
                time.sleep(0.2)
