import json

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from ftml.errors import InputError
from ftml.specs.text import MAX_SPEC_BYTES, parse_spec_text, read_spec

SPEC = {"name": "no", "guess": 1e-5, "seeds": [10, 2], "data": {"dataset": "2024-01-31"}}
YAML = "name: no\nguess: 1e-5 # small\nseeds: [010, 2]\ndata:\n  dataset: 2024-01-31\n"
BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(25))


@pytest.mark.parametrize(
    "text",
    [
        YAML,
        "\ufeff" + YAML.replace("\n", "\r\n"),
        f"---\n{YAML}...\n",
        json.dumps(SPEC),
        "\ufeff" + json.dumps(SPEC, indent="\t"),
    ],
)
def test_every_form_gives_the_same_spec(text, saved):
    assert read_spec(saved(text, "spec")) == SPEC


def test_aliases_and_merges_give_copies():
    spec = parse_spec_text("a: &a {x: 1, y: [2]}\nb: {x: 3, <<: *a}")
    assert spec == {"a": {"x": 1, "y": [2]}, "b": {"x": 3, "y": [2]}}
    assert spec["a"]["y"] is not spec["b"]["y"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "must be a mapping"),
        ("a: 1\nb: 2\na: 3\n", "line 3: the key 'a' is repeated"),
        ('{"b": {"a": 1, "a": 2}}', "the key 'a' is repeated"),
        ('{"a": 1\n"b": 2}', "line 2: not valid JSON at column 1"),
        ('{"a": 1,}', "comma cannot follow"),
        ('// note\n{"a": 1}', "line 1.*cannot have comments"),
        ("a:\xa01\nb: 2\n", "line 1: there is a no-break space"),
        ("a:\n\tb: 1\n", "line 2.*indent with spaces"),
        ("a: [1, 2\nb: 3\n", "line 1: the `.` that opens here"),
        ("a: 1\n---\nb: 2\n", "line 2.*another document"),
        ("a: *nowhere\n", "line 1.*undefined alias"),
        ("a: !!python/name:os.getcwd ''\n", "line 1: the tag .* is not allowed"),
        ("a: !!int x\n", "not a valid int"),
        ("[a]: 1\n", "a key must be text"),
        ("a: \0\n", "not valid YAML"),
        ("a: é".encode("cp1252"), "not UTF-8"),
        (BOMB, "too large once its aliases are expanded"),
        ("a: &a [*a]", "levels deep"),
        ("a: " + "[" * 100, "levels deep"),
        ('{"a": ' + "[" * 5000, "levels deep"),
        ('{"a": ' + "1" * 5000 + "}", "too many digits"),
        ("a: [" + "1," * 60_000 + "]", "for YAML; use JSON"),
        ("#" * (MAX_SPEC_BYTES + 1), "larger than the limit"),
    ],
    ids=lambda value: ascii(value[:20]),
)
def test_refusals_name_the_file_the_line_and_the_cause(text, cause, saved):
    with pytest.raises(InputError, match=rf"^spec\.yaml: .*{cause}"):
        read_spec(saved(text, "spec.yaml"))


WORDS = st.text("abc :#-'\"é", max_size=8)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | WORDS,
    lambda values: st.lists(values) | st.dictionaries(WORDS, values),
    max_leaves=8,
)


@given(st.dictionaries(WORDS, VALUES, max_size=4))
def test_what_other_libraries_write_is_read_back(document):
    assert parse_spec_text(json.dumps(document)) == document
    assert parse_spec_text(yaml.safe_dump(document)) == document
