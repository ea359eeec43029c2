"""Cache keys hold a revision in place of envkit's code, so that code must not change unnoticed.

When a test here fails, raise the revision in `envkit/plan/revisions.py`, and record the new fingerprint under
it. Replace the present revision's fingerprint only if no result can differ, or no release has that revision.
"""

import ast
import io
import tokenize
from pathlib import Path

from envkit.model.lock import Base, File, Program
from envkit.model.lock_file import read_lock
from envkit.plan import make_plan, revisions
from envkit.support import shipped
from envkit.support.files import sha256_json

SANDBOX = {2: "618571466a5a255d", 3: "aa2105471b4aa1ea"}
ROOT = {2: "4309a85068c35c60"}

LOCK = read_lock(Path(__file__).parents[1] / "fixtures/release-0.2/mamba.lock")


def code_of(text):
    """Without comments, docstrings and layout, and the same under every Python."""
    lines = text.splitlines()
    for token in tokenize.generate_tokens(io.StringIO(text).readline):
        if token.type == tokenize.COMMENT:
            lines[token.start[0] - 1] = lines[token.start[0] - 1][: token.start[1]]
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
            lines[node.lineno - 1 : node.end_lineno] = [""] * (node.end_lineno - node.lineno + 1)
    return [line.rstrip() for line in lines if line.strip()]


def locks():
    """Between them they take each branch of a sandbox's plan."""
    archive = File(origin="local", path="tool", size=1, sha256="0" * 64)
    program = Program(name="tool", archive=archive, build="autotools", toolchain="cuda")
    old_cuda = LOCK.stack.model_copy(update={"cuda": "12.6", "gpus": ("sm_80+ptx", "sm_90a", "sm_100f")})
    for target in ("x86_64", "aarch64"):
        yield LOCK.model_copy(update={"programs": (program,)}), target
    for nvcc in (False, True):
        base = Base(
            reference="example.org/torch",
            digest=f"sha256:{'0' * 64}",
            layers=(),
            nvcc=nvcc,
            site_packages=("/usr/lib/python3/dist-packages",),
            python="/usr/bin/python3",
            provided={"torch": "2.11.0"},
            env={"PATH": "/opt/bin", "HOME": "/root"},
        )
        yield LOCK.model_copy(update={"bases": {"x86_64": base}, "stack": old_cuda}), "x86_64"


def sandbox_fingerprint():
    seen = [revisions.ROOT]
    for lock, target in locks():
        for job in make_plan(lock, target, "x86_64").builds:
            files = job.root.finish["files"]
            files = {path: code_of(text) if path.endswith(".py") else text for path, text in files.items()}
            placements = [part.placement for part in job.root.parts]
            seen.append([job.command, job.job, job.root.finish | {"files": files}, placements])
    return sha256_json(seen)[:16]


def root_fingerprint():
    paths = [
        path for path in shipped.INSIDE.glob("root/*.py") if path.stem not in ("oci_writer", "additions")
    ]
    paths += [shipped.INSIDE / f"common/{name}.py" for name in ("gpu_targets", "links")]
    return sha256_json({path.name: code_of(path.read_text()) for path in paths})[:16]


def test_the_sandbox_is_the_one_that_its_revision_stands_for():
    assert sandbox_fingerprint() == SANDBOX[revisions.SANDBOX]


def test_unpacking_is_the_one_that_its_revision_stands_for():
    assert root_fingerprint() == ROOT[revisions.ROOT]


def test_a_fingerprint_sees_code_and_not_remarks():
    plain = code_of("def f():\n    return 1\n")
    assert code_of('"""Words."""\n\ndef f():\n    """More."""\n    return 1  # Why.\n') == plain
    assert code_of("def f():\n    return 2\n") != plain
