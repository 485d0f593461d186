import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ftml.errors import InputError
from ftml.specs import parse_spec
from ftml.specs.text import located, parse_spec_text, spec_file

START = "kind: regret\ndata:\n  synthetic: {}\n"
WHOLE = f"{START}methods:\n  - type: fal\n    guess: 1\n  - {{type: maml}}\nseeds: [1, 2]\n"
FAL = "methods: [fal]\n"


def refused(text):
    with pytest.raises(InputError) as raised, located(text):
        parse_spec(parse_spec_text(text))
    return raised.value.faults


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
@pytest.mark.parametrize(
    ("text", "culprit", "words"),
    [
        (f"{START}{FAL}  seeds: 8\n", "seeds", "`seeds` is indented by 2 spaces"),
        (f"name: a\n  seeds: 8\n{START}", "seeds", "`seeds` is indented by 2 spaces"),
        (f"  seeds: 8\n{START}", "seeds", "this line is indented"),
        (f"{START}  seeds: 8\n{FAL}", "seeds", "belongs at the top level, so indent it less"),
        (f"{START}methods:\n  - fal\n  seeds: 8\n", "seeds", "level with the dash"),
        (f"{START}methods:\n  - type: fal\n  guess: 1\n", "guess", "level with the dash"),
        (f"{START}methods:\n- type: fal\nguess: 1\n", "guess", "belongs inside `methods`"),
        (f"{START}methods:\n  - type: fal\n     guess: 1\n", "guess", "indented by 5 spaces"),
        (f"{START}methods:\n  - type: fal\n    gues: 1\n", "gues", "did you mean `guess`"),
        (f"{START}methods:\n  - maml\n  -fal\n", "-fal", "a space after the dash"),
        (f"{START}seeds:8\n{FAL}", "seeds", "a space after the colon: `seeds: 8`"),
        (f"{START}{FAL}seeds:8", "seeds", "a space after the colon: `seeds: 8`"),
        (f"seeds:8\n\n{START}", "seeds", "a space after the colon: `seeds: 8`"),
        (f"{START}seeds = 8\n{FAL}", "seeds", "a colon after the key: `seeds: 8`"),
        (f"{START}{FAL}evaluate: {{shots:3}}\n", "shots", "a space after the colon"),
        (f"{START}methods: [fal, maml\nseeds: 8\n", "methods", "`[` that opens here is not"),
        (f"{START}methods: [fal,\nseeds: [8]\n", "methods", "`[` that opens here is not"),
        (f"{START}methods: [{{type: fal]\n", "methods", "add `}`"),
        (f"{START}methods: [fal]]\n", "methods", "closes nothing"),
        (f"{START}methods: [\n  {{type: fal}}\n  {{type: maml}}]\n", "maml", "a comma"),
        (f'name: "a\n{START}', "name", "never closed"),
        (f"```yaml\n{START}{FAL}```\n", "```yaml", "code fence"),
        (f"{START}name: a: b\n{FAL}", "name", "in quotes"),
        (f"name: a\nknd: regret\n{FAL}", "knd", "did you mean `kind`"),
        (f"kind: regret\ndata:\n  synthetic:\n    tasks: 20,000\n{FAL}", "tasks", "write 20000"),
        (f"kind: regret\ndata:\n  synthetic: {{tasks: 20,000}}\n{FAL}", "tasks", "write 20000"),
        (f"{START}{FAL}sweep: {{lipschitz: [1, 10,000]}}\n", "sweep", "write 10000"),
        (f"{START}methods: [{{type: fal, guess: 0,5}}]\n", "guess", "write 0.5"),
        (f"kind: regret\ndata:\n  # dataset: a\n  dataset: 7\n{FAL}", "dataset: 7", "be text"),
        (f"{START}sweep:\n  loss: [logistic]\n  data.nope: [1]\n{FAL}", "data.nope", ""),
        (f"{START}sweep: {{loss: [logistic]}}\n{FAL}loss: wrong\n", "wrong", "is not one of"),
        (json.dumps(parse_spec_text(WHOLE) | {"seeds": [1, -7]}, indent="\t"), "-7", "greater"),
    ],
    ids=lambda value: ascii(value[-24:]),
)
def test_a_slip_is_told_in_plain_words_on_its_line(text, culprit, words, ending):
    fault = refused(text.replace("\n", ending))[0]
    assert fault.line == text[: text.index(culprit)].count("\n") + 1
    assert words in fault.cause


@given(st.integers(0, len(WHOLE) - 1), st.sampled_from(["", *" \t\n:-,[]{}\"'*@#|"]))
def test_no_slip_of_one_key_shows_the_parsers_jargon(place, typed):
    text = WHOLE[:place] + typed + WHOLE[place + (not typed) :]
    cause = refused(f"{text}\nunknown: 1\n")[0].cause
    assert not any(word in cause for word in ("expected", "token", "scalar", "<"))


def test_a_file_is_named_with_its_line(saved):
    path = saved(f"{START}{FAL}seeds: 0\n", "spec.yaml")
    with pytest.raises(InputError, match=r"^spec\.yaml: line 5: seeds: "), spec_file(path) as spec:
        parse_spec(spec)
