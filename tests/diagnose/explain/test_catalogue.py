import re
from pathlib import Path

from envkit.diagnose.causes import catalogue
from envkit.diagnose.explain.signs import phrase, signs

ROOT = Path(__file__).parents[3]
ONLY_ENVKIT_REPORTS = {
    "collective-wrong-result",
    "slow-node",
    "built-without-kernels",
    "missing-requirement",
    "cache-out-of-space",
    "damaged-library",
}


def test_every_cause_that_the_source_names_is_documented():
    sources = "".join(path.read_text() for path in ROOT.glob("envkit/**/*.py"))
    own = re.findall(r"`([a-z-]+)`", (ROOT / "docs/reference/causes.md").read_text())
    named = re.findall(r'cause ?= ?"([a-z0-9-]+)"(?: if .* else "([a-z0-9-]+)")?', sources)
    assert {name for pair in named for name in pair if name} - catalogue().keys() - set(own) == set()


def test_every_cause_seen_in_the_field_has_a_convincing_sign_and_no_sign_names_another():
    scores = [(cause, score) for sign in signs().sign for cause, score in sign.causes.items()]
    assert {cause for cause, score in scores if score >= 50} == catalogue().keys() - ONLY_ENVKIT_REPORTS
    assert {cause for cause, _ in scores} <= catalogue().keys()


def test_signs_use_exactly_the_contexts_that_are_defined():
    used = {name for sign in signs().sign for name in (*sign.given, *sign.unless)}
    assert used | {"succeeded"} == {*signs().contexts, "several-nodes"}


def test_every_phrase_compiles_and_has_literal_text_to_scan_for():
    groups = [signs().harmless, *signs().contexts.values(), *(sign.match for sign in signs().sign)]
    for text in (text for group in groups for text in group):
        assert text.count("`") % 2 == 0, text
        assert not phrase(text).pattern.match(b""), text
        assert len(phrase(text).cues[0]) >= 4, text
