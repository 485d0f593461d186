import json

import pytest

from ftml.specs.editing import with_value
from ftml.specs.text import parse_spec_text


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (
            "data:\n  # why\n  dataset: a  # so\n",
            'data:\n  # why\n  hash: "h"\n  dataset: a  # so\n',
        ),
        ("data: {dataset: é}  # so\r\n", 'data: {hash: "h", dataset: é}  # so\r\n'),
        ("data: {hash: 'old', dataset: a}", 'data: {hash: "h", dataset: a}'),
        ('{"data": {"dataset": "a"}}', '{"data": {"hash": "h", "dataset": "a"}}'),
    ],
)
def test_only_the_value_changes(before, after):
    assert with_value(before, "data.hash", "h") == after


@pytest.mark.parametrize(
    "text",
    [
        "other: &d {dataset: a}\ndata: *d\n",
        "data:\n  dataset: a\n  hash:\n",
        "data:\n  hash: |\n    old\n  dataset: a\n",
        json.dumps({"data": {"dataset": "a"}, "seeds": list(range(30_000))}),
    ],
    ids=["alias", "empty", "block", "long"],
)
def test_an_awkward_text_still_means_the_right_thing(text):
    wanted = parse_spec_text(text)
    wanted["data"]["hash"] = "h"
    assert parse_spec_text(with_value(text, "data.hash", "h")) == wanted
