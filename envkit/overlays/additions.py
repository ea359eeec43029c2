"""`--with`: locking, fetching and compiling packages that an image lacks."""

from collections.abc import Sequence
from pathlib import Path

from envkit.builder.builder import Builder
from envkit.in_image.common import layout
from envkit.in_image.root.archives import Destination
from envkit.resolve.additions import lock_additions
from envkit.store.overlays import link_files

_NOT_NEEDED = ("var/lib/dpkg/", "usr/share/doc/")


def install_additions(
    builder: Builder, requirements: Sequence[str], root: Path
) -> tuple[dict[str, str], dict[str, str]]:
    """Puts what the requirements add to the image under `root`. Returns their versions and variables."""
    locked, cpu, cache = builder.locked, builder.cpu, builder.cache
    extended = Builder(lock_additions(locked, requirements, cpu, cache), cpu, cache)
    before, after = builder.plan, extended.plan
    present = {(part.name, part.placement.how) for part in before.image}
    added = [
        part
        for part in after.image
        if part.placement.how in ("wheel", "deb") and (part.name, part.placement.how) not in present
    ]
    wheels = extended.wheels([part.name for part in added if not part.package])
    for tree in extended.tools.trees.get_all(added, wheels):
        link_files(tree, root, lambda path: not path.startswith(_NOT_NEEDED))

    old, new = locked.lock.python_versions(cpu), extended.lock.python_versions(cpu)
    names = sorted(new.keys() - old.keys())
    for name in set(names) & extended.lock.recipes.keys():
        runtime = extended.lock.recipes[name].runtime
        for path, text in runtime.files.items():
            Destination(root).write(f"{layout.site_packages(before.info.python)[1:]}/{path}", text.encode())
    env = {name: value for name, value in after.info.env.items() if name not in before.info.env}
    return {name: new[name] for name in names}, env
