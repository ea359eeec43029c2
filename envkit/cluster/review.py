"""What can be seen to be wrong with a job before it waits in the queue."""

import logging
from collections.abc import Iterator
from dataclasses import replace

from envkit.cluster.image import JobImage
from envkit.cluster.job import Job, fast_network
from envkit.diagnose.doctor.compression import compression_refusal
from envkit.diagnose.doctor.network import image_findings, load_host_plugin
from envkit.diagnose.drivers import verdict
from envkit.diagnose.finding import Finding, settle
from envkit.in_image.running.fabric import read_fabric
from envkit.model import fabrics
from envkit.model.config import Site
from envkit.model.platforms import host_cpu
from envkit.store.cache import Cache
from envkit.support.errors import InputError

log = logging.getLogger(__name__)


def review_job(job: Job, image: JobImage, site: Site, cache: Cache) -> None:
    """Refuses a job that is sure to miss its GPUs or its fast network, and warns of what may fail."""
    review_driver(image, site)
    for finding in settle(_network_findings(job, image, site, cache), image.info.allow):
        if finding.severity == "error":
            remedy = "To run over TCP instead, add --network tcp."
            raise InputError(finding.message, remedy=remedy, cause=finding.cause)
        log.warning("[%s] %s", finding.cause, finding.message)
    if site.runtime == "apptainer" and (refusal := compression_refusal(image.needs.compression)):
        log.warning("[%s] %s", refusal.cause, refusal.message)
    if site.platform not in (None, image.info.platform):
        log.warning("The site's nodes are %s, and the image is for %s.", site.platform, image.info.platform)
    if lacking := [f"--{key}" for key in site.required if not getattr(site, key)]:
        log.warning("This site's scheduler expects %s.", " and ".join(lacking))
    if site.gpus_per_node is None and not any("gpu" in line.lower() for line in site.directives):
        log.info("The job asks for no GPU. Where the queue does not give whole nodes, add --gpus-per-node.")


def review_driver(image: JobImage, site: Site) -> None:
    found = verdict(image.needs.of_driver, site.driver) if site.gpus_per_node != 0 else None
    for finding in settle(filter(None, [found]), image.info.allow):
        if finding.severity == "error":
            raise InputError(
                f"The image cannot use the site's GPUs. {finding.message}",
                remedy=f'Add `driver = "{site.driver}"` to the definition, and run `envkit lock`. For a '
                'shipped stack, write a definition with that line and `extends = "NAME"`. If the nodes '
                "have a newer driver by now, set `driver` under [sites.NAME] in envkit's config.",
                cause=finding.cause,
            )
        log.warning("[%s] %s", finding.cause, finding.message)


def _network_findings(job: Job, image: JobImage, site: Site, cache: Cache) -> Iterator[Finding]:
    """This machine stands in for the nodes, which check again for themselves when the job starts."""
    if job.nodes == 1:
        return
    named, fast = site.network != "auto", fast_network(job, site)
    if not named and not (image.has_nccl and site.gpus_per_node != 0):
        return
    network = fabrics.table().networks[site.network if named else read_fabric().network]
    env = job.container.env
    uses_this_plugin = image.info.platform == host_cpu() and not fast.supplies_plugin
    plugin = load_host_plugin(network, fast.library_folders, cache) if uses_this_plugin else None
    # The job's own modules or variables may lead it to another plugin than this shell has.
    may_differ = site.modules or fast.modules or env.keys() & {"LD_LIBRARY_PATH", "NCCL_NET_PLUGIN"}
    certain = named and (not may_differ if plugin else image.has_nccl)
    for finding in image_findings(network, plugin, image.needs):
        yield finding if certain else replace(finding, severity="warning")
