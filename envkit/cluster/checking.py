"""Checking an image, here or on the nodes of a cluster."""

from pathlib import Path

from envkit.check import check_report
from envkit.check.checks import Selection, run_checks
from envkit.cluster.settings import CheckSettings, run_part
from envkit.container.options import read_settings
from envkit.images.interface import AnyImage
from envkit.support.errors import InputError
from envkit.support.files import write_text


def check(source: AnyImage, settings: CheckSettings) -> check_report.Report:
    junit = settings.get("junit")
    if junit and Path(junit).is_dir():
        raise InputError(f"--junit {junit} is a folder.", remedy="Name a file.")
    selection = Selection(
        not settings.get("gpu", True), tuple(settings.get("only", ())), settings.get("timeout")
    )
    options = read_settings(run_part(settings, CheckSettings), on_this_host=not settings.get("slurm"))
    if settings.get("slurm"):
        from envkit.cluster.jobs import check_in_job

        report = check_in_job(source, settings, options, selection)
    else:
        _refuse_cluster_settings(settings)
        report = run_checks(source, options, selection)
    if junit:
        write_text(Path(junit), check_report.junit(report, source.name))
    return report


def _refuse_cluster_settings(settings: CheckSettings) -> None:
    if settings.get("nodes", 1) > 1 or settings.get("gpus_per_node") is not None or settings.get("site"):
        raise InputError("--nodes, --gpus-per-node and --site need --slurm.")
    if any(settings.get(name) for name in ("network", "account", "queue", "time", "directives")):
        raise InputError("--network, --account, --queue, --time and --directive need --slurm.")
