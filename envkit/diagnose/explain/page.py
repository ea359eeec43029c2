"""The docs' troubleshooting page, made from the catalogue: python -m envkit.diagnose.explain.page"""

import sys
from typing import get_args

from envkit.diagnose.causes import Stage, catalogue

_HEAD = """\
# Troubleshooting

<!-- Made from causes.toml: python -m envkit.diagnose.explain.page > docs/reference/causes.md -->

Use this page to look up a cause that envkit has named, and to learn what to do about it. When envkit refuses
a stack, reports a finding or explains a log, it names one of the causes below. If you have only a log, let
envkit find the cause:

```console
$ envkit explain slurm-4711.out
```

[Diagnosing](../guides/diagnosing.md) describes that command, and [Commands](configuration.md#commands)
lists the errors of envkit itself.

## Where each cause is stopped

The stage is the first that prevents or detects the cause. `build` and `run` prevent it by construction;
`lock`, `audit`, `doctor` and `check` detect it. A cause at the stage `explain` shows only in a log.

| Cause | Stage | How |
|---|---|---|"""

_NO_GUARD = "Names it in a log."


def page() -> str:
    causes = catalogue()
    staged = sorted(causes, key=lambda name: (get_args(Stage).index(causes[name].stage), name))
    rows = (
        f"| [{name}](#{name}) | `{causes[name].stage}` | {causes[name].guard or _NO_GUARD} |"
        for name in staged
    )
    entries = (f"\n### {name}\n\n{causes[name].reason}\n\n{causes[name].remedy}" for name in sorted(causes))
    text = "\n".join([_HEAD, *rows, "\n## Reasons and remedies", *entries]) + "\n"
    # Two bare stars in a paragraph would read as emphasis.
    return text.replace("/*/", "/\\*/")


if __name__ == "__main__":
    sys.stdout.write(page())
