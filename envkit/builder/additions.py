"""Checks the definition's `[programs]` and `[files]` against the rest of the image."""

import logging
from collections.abc import Sequence

from envkit.formats.tree import Tree, tree_entries
from envkit.in_image.root.additions import ADDED, Clash, Listing, review_additions
from envkit.plan import RootPlan
from envkit.support.errors import InputError

log = logging.getLogger(__name__)


def check_additions(root: RootPlan, trees: Sequence[Tree]) -> None:
    """Names the files that programs and added files replace. `trees` are those of the root's parts."""
    if not any(part.placement.how in ADDED for part in root.parts):
        return
    listings = (
        Listing(part.name, part.placement.how, ((entry.path, entry.kind) for entry in tree_entries(tree)))
        for part, tree in zip(root.parts, trees, strict=True)
    )
    try:
        for warning in review_additions(listings, root.finish):
            log.warning("%s", warning)
    except Clash as clash:
        raise InputError(str(clash), remedy="Choose another path in the image.") from None
