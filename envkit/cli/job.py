"""envkit job"""

import sys
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from envkit.api.image import Image
from envkit.cli.run import BindOption, EditableOption, EnvOption, WithOption, run_settings
from envkit.cli.terminal import EnvironmentOption, ImageArgument, JsonFlag, PlatformOption, report

SiteOption = Annotated[str | None, typer.Option("--site", metavar="NAME", help="One of `envkit sites`.")]
NodesOption = Annotated[int, typer.Option("--nodes", "-N", min=1, metavar="N", help="How many nodes.")]
GpusOption = Annotated[int | None, typer.Option("--gpus-per-node", min=0, metavar="N", help="GPUs a node.")]
NetworkOption = Annotated[
    str | None, typer.Option("--network", metavar="NAME", help="auto, infiniband, slingshot, efa or tcp.")
]
AccountOption = Annotated[str | None, typer.Option("--account", metavar="NAME", help="Whom to charge.")]
QueueOption = Annotated[
    str | None, typer.Option("--queue", "--partition", metavar="NAME", help="The queue or partition.")
]
TimeOption = Annotated[str | None, typer.Option("--time", metavar="HH:MM:SS", help="The time limit.")]
DirectiveOption = Annotated[
    list[str] | None, typer.Option("--directive", metavar="OPTION", help="One more #SBATCH or #PBS line.")
]
JobCommand = Annotated[
    list[str] | None, typer.Argument(metavar="[-- CMD...]", help="The default is the image's `command`.")
]
CpusOption = Annotated[int | None, typer.Option("--cpus-per-node", min=1, metavar="N", help="Cores a node.")]
RuntimeOption = Annotated[
    str | None,
    typer.Option("--runtime", metavar="NAME", help="apptainer, pyxis, container-engine or podman-hpc."),
]
LaunchOption = Annotated[
    str,
    typer.Option("--launch", metavar="WAY", help="node: one task a node; gpu: one a GPU; mpi; ray."),
]
SnapshotFlag = Annotated[bool, typer.Option("--snapshot", help="Run the project's files as they are now.")]
CleanKernelsFlag = Annotated[
    bool, typer.Option("--clean-kernels", help="Discard the GPU kernels that earlier jobs compiled.")
]


def command(
    image: ImageArgument,
    words: JobCommand = None,
    nodes: NodesOption = 1,
    gpus_per_node: GpusOption = None,
    cpus_per_node: CpusOption = None,
    site: SiteOption = None,
    scheduler: Annotated[str | None, typer.Option(metavar="NAME", help="slurm or pbs.")] = None,
    runtime: RuntimeOption = None,
    account: AccountOption = None,
    queue: QueueOption = None,
    time: TimeOption = None,
    name: Annotated[str, typer.Option(metavar="TEXT", help="The job's name.")] = "envkit",
    directive: DirectiveOption = None,
    platform: PlatformOption = None,
    bind: BindOption = None,
    env: EnvOption = None,
    editable: EditableOption = None,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="Write the script here.")] = None,
    submit: Annotated[bool, typer.Option("--submit", help="Submit it, and print the job's id.")] = False,
    wait: Annotated[bool, typer.Option("--wait", help="Submit it, and end with its exit status.")] = False,
    as_json: JsonFlag = False,
    network: NetworkOption = None,
    launch: LaunchOption = "node",
    snapshot: SnapshotFlag = False,
    clean_kernels: CleanKernelsFlag = False,
    group: Annotated[str | None, typer.Option(metavar="NAME", help="For PBS: -W group_list.")] = None,
    filesystems: Annotated[str | None, typer.Option(metavar="A:B", help="For PBS: -l filesystems.")] = None,
    with_packages: WithOption = None,
    environment: EnvironmentOption = None,
) -> None:
    """Print, write or submit a script that runs a command on a cluster's nodes, inside an image."""
    settings = run_settings(None, bind, env, editable, None, with_packages, in_job=True)
    done = Image.open(image, environment=environment, platform=platform, editable=editable or ()).job(
        words or (),
        name=name,
        nodes=nodes,
        gpus_per_node=gpus_per_node,
        cpus_per_node=cpus_per_node,
        site=site,
        scheduler=scheduler,
        runtime=runtime,
        account=account,
        queue=queue,
        time=time,
        directives=directive or (),
        out=out,
        submit=submit,
        wait=wait,
        network=network,
        launch=launch,
        snapshot=snapshot,
        clean_kernels=clean_kernels,
        group=group,
        filesystems=filesystems,
        **settings,
    )
    lines = [done.job or done.script.rstrip("\n")] if done.job or not out else []
    report(asdict(done), as_json, *lines)
    if done.diagnosis:
        where = f" Its output is in {done.log}." if done.log else ""
        print(f"Job {done.job} ended with status {done.status}.{where}", file=sys.stderr)
        print(done.diagnosis.text(), file=sys.stderr)
    raise typer.Exit(done.status or 0)
