"""`cd58f6e.zip` is what that release made of the generated drawings, in float64, for each method:
its stored spec, a checkpoint from the middle of the run, what followed it, and the model's answers.
"""

import json
import zipfile
from pathlib import Path

import numpy as np
import pytest

import ftml
from ftml.runtime.dispatch import execute
from ftml.specs import parse_spec
from tests.fewshot.samples import drawings, gathered


@pytest.mark.parametrize("name", ["reptile", "aruba", "fmrl", "maml", "scratch"])
def test_a_released_checkpoint_ends_and_a_released_model_predicts_as_they_did(stored, name):
    with zipfile.ZipFile(Path(__file__).with_name("cd58f6e.zip")) as archive:
        checkpoint, model = (archive.read(f"{name}.{kind}") for kind in ("checkpoint", "model"))
        released = json.loads(archive.read(f"{name}.json"))
    curves, outcomes = gathered(execute(parse_spec(released["spec"]), stored, "cpu", checkpoint))
    assert {metric for _, _, metric in curves} == set(released["later"])
    for metric, points in released["later"].items():
        np.testing.assert_allclose(curves[name, 0, metric], points, rtol=1e-6)
    for metric, value in released["metrics"].items():
        assert outcomes[name, 0].metrics[metric] == pytest.approx(value, rel=1e-6)
    pictures = drawings()
    for file in (model, outcomes[name, 0].model):
        classifier = ftml.load(file).adapt(pictures[:3, :2].reshape(6, 12, 12), "aabbcc")
        found = classifier.probabilities(pictures[:3, 2])
        np.testing.assert_allclose(found, released["probabilities"], atol=1e-4)
