"""envkit job"""

import logging
import os
import shlex
from pathlib import Path
from typing import Annotated

import typer

from envkit.cli.run import BindOption, CommandArgument, EditableOption, EnvOption
from envkit.cli.terminal import ImageArgument, JsonFlag, PlatformOption, emit
from envkit.errors import InputError

log = logging.getLogger(__name__)

SiteOption = Annotated[
    str | None, typer.Option("--site", metavar="NAME", help="A profile in the config.  [default: default]")
]
NodesOption = Annotated[int, typer.Option("--nodes", "-N", min=1, metavar="N", help="How many nodes.")]
GpusOption = Annotated[int | None, typer.Option("--gpus-per-node", min=0, metavar="N", help="GPUs a node.")]


def command(
    image: ImageArgument,
    words: CommandArgument,
    nodes: NodesOption = 1,
    gpus_per_node: GpusOption = None,
    cpus_per_node: Annotated[int | None, typer.Option(min=1, metavar="N", help="Cores a node.")] = None,
    site: SiteOption = None,
    scheduler: Annotated[str | None, typer.Option(metavar="NAME", help="slurm or pbs.")] = None,
    runtime: Annotated[str | None, typer.Option(metavar="NAME", help="apptainer or pyxis.")] = None,
    account: Annotated[str | None, typer.Option(metavar="NAME", help="Whom to charge.")] = None,
    queue: Annotated[
        str | None, typer.Option("--queue", "--partition", metavar="NAME", help="The queue or partition.")
    ] = None,
    time: Annotated[str | None, typer.Option(metavar="HH:MM:SS", help="The time limit.")] = None,
    name: Annotated[str, typer.Option(metavar="TEXT", help="The job's name.")] = "envkit",
    directive: Annotated[
        list[str] | None, typer.Option(metavar="OPTION", help="One more #SBATCH or #PBS line.")
    ] = None,
    platform: PlatformOption = None,
    bind: BindOption = None,
    env: EnvOption = None,
    editable: EditableOption = None,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="Write the script here.")] = None,
    submit: Annotated[bool, typer.Option("--submit", help="Submit it, and print the job's id.")] = False,
    wait: Annotated[bool, typer.Option("--wait", help="Submit it, and end with its exit status.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Print, write or submit a script that runs a command once on each node, inside an image."""
    from envkit.cache import Cache
    from envkit.cluster import scheduler as schedulers
    from envkit.cluster.image import job_image
    from envkit.cluster.script import Job, job_script
    from envkit.cluster.site import load_site, require_word
    from envkit.config import load_config
    from envkit.files import write_text
    from envkit.run.options import RunOptions, parse_binds, parse_editable, parse_variables

    if out and out.is_dir():
        raise InputError(f"--out {out} is a folder.", remedy="Name a file.")
    cache, submit = Cache(load_config()), submit or wait
    profile = load_site(
        cache.config,
        site,
        scheduler=scheduler and scheduler.lower(),
        runtime=runtime and runtime.lower(),
        account=account,
        queue=queue,
        time=time,
        gpus_per_node=gpus_per_node,
        directives=(*load_site(cache.config, site).directives, *(directive or ())),
    )
    options = RunOptions(
        binds=parse_binds(bind or (), must_exist=False),
        env=parse_variables(env or ()),
        editable=tuple(map(parse_editable, editable or ())),
    )
    job = Job(tuple(words), require_word(name, "job name"), nodes, cpus_per_node, options)
    if submit:
        schedulers.require("sbatch" if profile.scheduler == "slurm" else "qsub")
    file = job_image(image, cache, profile, platform, build=submit)
    script = job_script(job, file, profile)
    if not file.path.exists():
        log.warning("The job will build the image first. To do that now: %s", shlex.join(file.build))
    if profile.gpus_per_node is None and not any("gpu" in line.lower() for line in profile.directives):
        log.info("The job asks for no GPU. Where the queue does not give whole nodes, add --gpus-per-node.")
    if out:
        write_text(out, script)
        os.chmod(out, out.stat().st_mode | 0o100)
    job_id, status = None, None
    if wait:
        job_id, status = schedulers.submit_and_wait(script, profile.scheduler)
    elif submit:
        job_id = schedulers.submit(script, profile.scheduler)
    if as_json:
        emit({"script": script, "path": out, "image": file.path, "job": job_id, "status": status})
    elif job_id or not out:
        print(job_id or script.rstrip("\n"))
    raise typer.Exit(status or 0)
