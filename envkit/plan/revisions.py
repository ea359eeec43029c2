"""The revisions that cache keys hold in place of envkit's own code.

`tests/plan/test_revisions.py` fails when the code behind one changes, until the change is recorded there.
"""

SANDBOX = 3
"""Of envkit's wrappers, variables and commands in a compile. Raising it compiles everything again."""

ROOT = 2
"""Of how packages are unpacked, trimmed and made into a root. Raising it unpacks everything again."""
