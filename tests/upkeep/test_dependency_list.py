import tomllib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from envkit.upkeep.dependency_list import DependencyList


def dependencies(listed):
    return {key.lower(): value for key, value in tomllib.loads(listed.text.lstrip("\ufeff")).items()}.get(
        "dependencies", []
    )


gaps = st.sampled_from(["", " ", "\n", "\n    ", "  # a, ] '\n\t", "\n\n  # b\n  "])
strings = st.sampled_from(['"a"', "'b[x]>=1,<2'", '"c; os_name == \\"#\\""', '"""d"""'])


@st.composite
def definitions(draw):
    items = [draw(gaps) + draw(strings) + draw(gaps) for _ in range(draw(st.integers(0, 3)))]
    inside = ",".join(items) + (draw(st.sampled_from(["", ","])) if items else "") + draw(gaps)
    key = draw(st.sampled_from(["dependencies = ", '"Dependencies"=', "  dependencies\t= ", "checks = "]))
    head = draw(
        st.sampled_from(["", 'description = """\ndependencies = [\n[x]"""\n', "# dependencies = []\n"])
    )
    tail = draw(st.sampled_from(["", "\n", "  # why\n", "\n\n# Variables.\n[env]\ndependencies = ['e']\n"]))
    text = draw(st.sampled_from(["", "\ufeff"])) + f"{head}{key}[{inside}]{tail}"
    return DependencyList(text.replace("\n", draw(st.sampled_from(["\n", "\r\n"]))))


@given(definitions(), st.sampled_from([(-1, -1), (-2, -1)]))
def test_appending_and_then_removing_gives_back_the_same_text(listed, order):
    added = listed.appending("y").appending("z")
    assert dependencies(added) == [*dependencies(listed), "y", "z"] == added.requirements()
    assert added.text.count("\n") == added.text.count("\r\n") or "\r" not in listed.text
    for position in order:
        added = added.without(len(added.requirements()) + position)
    assert added.text == listed.text


@given(definitions(), st.integers(0, 2))
def test_removing_any_requirement_leaves_the_others(listed, position):
    before = dependencies(listed)
    if position < len(before):
        assert dependencies(listed.without(position)) == before[:position] + before[position + 1 :]


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ('["a"]', '["a", "z"]'),
        ('[\n\t"a",  # why\n]', '[\n\t"a",  # why\n\t"z",\n]'),
        ('[\n  "a"  # why\n]', '[\n  "a",  # why\n  "z"\n]'),
    ],
)
def test_a_new_requirement_follows_the_lists_layout(before, after):
    assert DependencyList(f"dependencies = {before}").appending("z").text == f"dependencies = {after}"


@pytest.mark.parametrize(
    "text",
    [
        '[project]\nname = "a"\n\n[tool.x]\nserve = ["no"]\n',
        '[project]\noptional-dependencies = { other = ["no"] }\n',
        "[project]\noptional-dependencies = {}\n",
        '[project.optional-dependencies]\nother = ["no"]\n\n[tool.x]\n',
    ],
)
def test_a_missing_list_is_made_in_whatever_form_its_table_has(text):
    added = DependencyList(text, ("project", "optional-dependencies", "serve")).appending("z")
    assert tomllib.loads(added.text)["project"]["optional-dependencies"]["serve"] == ["z"]
    assert tomllib.loads(added.without(0).text)["project"]["optional-dependencies"]["serve"] == []
