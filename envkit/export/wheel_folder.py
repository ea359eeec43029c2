"""The stack's compiled wheels, in a folder."""

from pathlib import Path

from envkit.export.installable import copy_into
from envkit.export.request import Export
from envkit.model.variants import label_wheel, variants_filename


def write_wheels(job: Export) -> list[Path]:
    stack, out, compiled, written = job.locked.lock.stack, job.out, job.builder.wheels(), []
    out.mkdir(parents=True, exist_ok=True)
    for source in job.locked.lock.sources_for(job.cpu):
        wheel = compiled[source.name]
        # A wheel with no GPU code is the same for every GPU, so it needs no label.
        if job.variants and source.toolchain == "cuda":
            written += [label_wheel(wheel, stack.cuda, stack.gpus, out), out / variants_filename(wheel.name)]
        else:
            written += copy_into(out, [(wheel.name, wheel)])
    return written
