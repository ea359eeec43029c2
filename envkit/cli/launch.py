"""envkit launch"""

from typing import Annotated

import typer

from envkit.api.image import Image
from envkit.cli.job import (
    CleanKernelsFlag,
    CpusOption,
    GpusOption,
    JobCommand,
    LaunchOption,
    NetworkOption,
    RuntimeOption,
    SiteOption,
    SnapshotFlag,
)
from envkit.cli.run import BindOption, EditableOption, EnvOption, WithOption, run_settings
from envkit.cli.terminal import EnvironmentOption, ImageArgument, PlatformOption


def command(
    image: ImageArgument,
    words: JobCommand = None,
    nodes: Annotated[
        int | None, typer.Option("--nodes", "-N", min=1, metavar="N", help="Use only the first N nodes.")
    ] = None,
    gpus_per_node: GpusOption = None,
    cpus_per_node: CpusOption = None,
    site: SiteOption = None,
    runtime: RuntimeOption = None,
    network: NetworkOption = None,
    launch: LaunchOption = "node",
    snapshot: SnapshotFlag = False,
    clean_kernels: CleanKernelsFlag = False,
    platform: PlatformOption = None,
    bind: BindOption = None,
    env: EnvOption = None,
    editable: EditableOption = None,
    with_packages: WithOption = None,
    environment: EnvironmentOption = None,
) -> None:
    """Run a command on the nodes of this allocation, with all that `envkit job` would give it."""
    settings = run_settings(None, bind, env, editable, None, with_packages, in_job=True)
    status = Image.open(image, environment=environment, platform=platform, editable=editable or ()).launch(
        words or (),
        nodes=nodes,
        gpus_per_node=gpus_per_node,
        cpus_per_node=cpus_per_node,
        site=site,
        runtime=runtime,
        network=network,
        launch=launch,
        snapshot=snapshot,
        clean_kernels=clean_kernels,
        **settings,
    )
    raise typer.Exit(status)
