"""proofs.toml is true, and the docs' counts come from it."""

import ast
import subprocess
import sys
import tomllib
from pathlib import Path

from envkit.explain.signs import signs

ROOT = Path(__file__).parents[2]
KINDS = tomllib.loads(Path(__file__).with_name("proofs.toml").read_text())
PROOFS = [(cause, test) for kind in KINDS.values() for cause, test in kind.items()]


def test_each_cause_seen_in_the_field_has_one_proof():
    seen = {cause for sign in signs().sign for cause in sign.causes}
    assert sorted(cause for cause, _ in PROOFS) == sorted(seen)


def test_each_proof_is_a_test_that_runs_by_default():
    files = sorted({test.partition("::")[0] for _, test in PROOFS})
    command = [sys.executable, "-m", "pytest", "--collect-only", "-q", "-p", "no:cacheprovider", *files]
    listed = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True).stdout
    collected = {line.partition("[")[0] for line in listed.splitlines()}
    assert {test for _, test in PROOFS} - collected == set()


def source_of(test):
    path, _, name = test.partition("::")
    tree = ast.parse((ROOT / path).read_text())
    return next(ast.unparse(node) for node in tree.body if getattr(node, "name", "") == name)


def test_a_proof_of_detection_expects_the_cause_by_name():
    detected = (KINDS["real"] | KINDS["simulated"]).items()
    elsewhere = {cause: test for cause, test in detected if not test.startswith("tests/prevention/")}
    assert [cause for cause, test in elsewhere.items() if cause not in source_of(test)] == []


def test_the_docs_give_these_counts():
    page = (ROOT / "docs/diagnosing.md").read_text()
    for kind, proofs in KINDS.items():
        assert f"| `{kind}` | {len(proofs)} |" in page
    assert len(KINDS["real"]) >= 30
