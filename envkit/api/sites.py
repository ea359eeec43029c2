"""The clusters that `site=` can name."""

from dataclasses import dataclass

from envkit.cluster.site import load_site, own_sites, shipped_sites
from envkit.model.config import Config, load_config


@dataclass(frozen=True)
class SiteSummary:
    name: str
    scheduler: str
    runtime: str
    network: str
    tested: bool
    """Whether envkit's authors have run it at the site. None has been."""
    description: str
    origin: str


def list_sites(config: Config | None = None) -> list[SiteSummary]:
    """The shipped sites and those of the user's config, by name."""
    config = config or load_config()
    own, summaries = own_sites(config), []
    for name in sorted({*shipped_sites(), *own}):
        site = load_site(config, name)
        origin = (
            "your config" if name in own else "written from the site's manual and examples; not run there"
        )
        summaries.append(
            SiteSummary(name, site.scheduler, site.runtime, site.network, False, site.description, origin)
        )
    return summaries
