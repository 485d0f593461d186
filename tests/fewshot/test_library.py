import copy

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

from ftml.errors import InputError
from ftml.fewshot.functional import Mode, Net
from ftml.fewshot.library import Classes, meta_train
from ftml.fewshot.model import FewshotModel
from ftml.runtime import tensorfile
from tests.fewshot.samples import METHODS, document, drawings, encoded, folders, zipped

PICTURES = drawings(classes=33)
CLASSES = Classes.of(PICTURES[:30].reshape(-1, 1, 12, 12), np.arange(30).repeat(12))
SUPPORT, QUERIES = (list(part.reshape(-1, 12, 12)) for part in np.split(PICTURES[30:], [4], 1))
LABELS = ["x"] * 4 + ["y"] * 4 + ["z"] * 4


@pytest.fixture(scope="module")
def runs():
    methods = [METHODS[name] for name in ("reptile", "aruba", "fmrl", "maml", "protonet")]
    spec = document(*methods, iterations=5, evaluate={"steps": 20, "every": 5})
    return {run.method: run for run in meta_train(spec | {"network": {"filters": 16}}, CLASSES)}


class Recurrent(nn.Module):
    """Layers that batching tricks tend to break."""

    def __init__(self):
        super().__init__()
        self.frozen = nn.Linear(12, 12).requires_grad_(False)
        self.rows = nn.LSTM(12, 6, batch_first=True)
        self.first, self.second, self.unused = nn.Linear(6, 6), nn.Linear(6, 6), nn.Linear(2, 2)
        self.second.weight = self.first.weight
        self.head = nn.Sequential(nn.BatchNorm1d(6), nn.Dropout(0.3), nn.Linear(6, 3))
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, pictures):
        self.calls += 1
        assert self.calls == 1
        hidden = self.rows(self.frozen(pictures[:, 0]))[0][:, -1]
        return self.head(self.second(self.first(hidden)) if hidden.sum() > -1e9 else hidden)


@pytest.mark.parametrize("name", ["reptile", "aruba", "maml", "protonet"])
def test_a_model_learns_new_classes_from_a_few_pictures(runs, name):
    predicted = runs[name].model.adapt(SUPPORT, LABELS).predict(QUERIES)
    assert np.mean(np.array(predicted) == np.repeat(["x", "y", "z"], 8)) > 0.7


def test_a_prediction_depends_on_no_other_query_and_adapting_changes_nothing(runs):
    model = runs["reptile"].model
    together = model.adapt(SUPPORT, LABELS).probabilities(QUERIES)
    alone = model.adapt(SUPPORT, LABELS).probabilities(QUERIES[5:6])
    np.testing.assert_allclose(alone[0], together[5], atol=1e-5)
    assert model.adapt(SUPPORT, LABELS).predict([]) == []


def test_files_pictures_and_arrays_are_read_alike(runs, tmp_path):
    classifier = runs["fmrl"].model.adapt(SUPPORT[:8], LABELS[:8])
    (tmp_path / "query.png").write_bytes(encoded(QUERIES[0]))
    forms = [QUERIES[0], tmp_path / "query.png", Image.fromarray(QUERIES[0]).convert("RGBA")]
    found = classifier.probabilities(forms)
    assert found.shape == (3, 2)
    np.testing.assert_allclose(found, found[[0, 0, 0]], atol=1e-5)


def test_the_weights_load_into_a_plain_module(runs):
    model = FewshotModel.load(runs["aruba"].file)
    module, (_, arrays) = model.module(), tensorfile.unpack(runs["aruba"].file)
    module.load_state_dict({k: torch.tensor(v) for k, v in arrays.items() if "/" not in k})
    expected = module(model.inputs(SUPPORT + QUERIES[:1]))[-1].softmax(0).detach()
    found = model.adapt(SUPPORT, LABELS, steps=0).probabilities(QUERIES[:1])
    np.testing.assert_allclose(found[0], expected, atol=1e-4)
    assert arrays["rate/conv1.weight"].shape == (16, 16, 3, 3)


def test_a_prototypical_networks_module_has_its_training_statistics(runs):
    model = runs["protonet"].model
    z = model.module()[:-1](model.inputs(SUPPORT + QUERIES[:1])).detach()
    distances = (z[:-1].view(3, 4, -1).mean(1) - z[-1]).square().sum(1)
    expected = (-distances / model.learned.method.temperature).softmax(0)
    found = model.adapt(SUPPORT, LABELS).probabilities(QUERIES[:1])
    np.testing.assert_allclose(found[0], expected, atol=1e-4)


@pytest.mark.parametrize("norm", [nn.BatchNorm1d(6), nn.LayerNorm(6), nn.GroupNorm(2, 6)])
def test_batched_tasks_have_the_meta_gradient_of_tasks_in_turn(monkeypatch, norm):
    """Differentiated from outside a `vmap`, the gradient of a normalisation is wrong."""
    module = nn.Sequential(nn.Flatten(), nn.Linear(144, 6), norm, nn.Tanh(), nn.Linear(6, 3))
    spec = document(METHODS["meta_sgd"], iterations=2, precision="float64")
    (batched,) = meta_train(spec, CLASSES, module)
    monkeypatch.setattr(Net, "mode", Mode.IN_TURN)
    (in_turn,) = meta_train(spec, CLASSES, module)
    assert len(in_turn.notes) == len(batched.notes) + 1
    assert batched.metrics == pytest.approx(in_turn.metrics, rel=1e-6)


def test_a_module_that_mixes_its_batch_still_predicts_each_query_alone():
    class Mixing(nn.Linear):
        def forward(self, x):
            return super().forward((x - x.mean(0)).flatten(1))

    (run,) = meta_train(
        document(METHODS["anil"], iterations=1),
        CLASSES,
        nn.Sequential(Mixing(144, 5), nn.Linear(5, 3)),
    )
    support, queries = (torch.from_numpy(np.stack(own))[:, None] for own in (SUPPORT, QUERIES))
    classifier = run.model.adapt(support, LABELS)
    np.testing.assert_allclose(
        classifier.probabilities(queries)[5:6], classifier.probabilities(queries[5:6]), atol=1e-6
    )


@pytest.mark.parametrize(
    ("labels", "message"),
    [(["x"] * 12, "name 1 classes"), (list("abcd") * 3, "name 4 classes"), (["x"], "1 for 12")],
)
def test_wrong_labels_are_refused(runs, labels, message):
    with pytest.raises(InputError, match=message):
        runs["reptile"].model.adapt(SUPPORT, labels)


def test_one_picture_is_not_taken_for_a_list_of_its_rows(runs):
    classifier, grey = runs["reptile"].model.adapt(SUPPORT, LABELS, steps=0), QUERIES[0]
    for picture in ("leaf.png", Image.fromarray(grey), grey, np.dstack([grey] * 3)):
        with pytest.raises(InputError, match="list of pictures"):
            classifier.predict(picture)
    assert classifier.predict(np.stack(QUERIES[:2])) == classifier.predict(QUERIES[:2])


def test_a_damaged_model_is_refused(runs):
    header, arrays = tensorfile.unpack(runs["reptile"].file)
    with pytest.raises(InputError, match="damaged"):
        FewshotModel(header | {"steps": "many"}, arrays)
    with pytest.raises(InputError, match=r"lacks a finite head\.bias"):
        FewshotModel(header, arrays | {"head.bias": np.zeros(7, np.float32)})


@pytest.mark.parametrize("name", ["reptile", "maml", "protonet"])
def test_a_module_trains_exactly_as_the_same_standard_network(name):
    evaluate = {"episodes": 2, "validation_episodes": 0}
    spec = document(METHODS[name], iterations=2, precision="float64", evaluate=evaluate)
    (start,) = meta_train(document({"type": "scratch"}, precision="float64"), CLASSES)
    module = start.model.module().double()
    weights = tensorfile.unpack(start.file)[1]
    module.load_state_dict({k: torch.tensor(v) for k, v in weights.items() if "/" not in k})
    (standard,), (custom,) = meta_train(spec, CLASSES), meta_train(spec, CLASSES, module)
    assert custom.metrics == pytest.approx(standard.metrics, rel=1e-6)
    np.testing.assert_allclose(custom.curves["train_loss"], standard.curves["train_loss"], 1e-6)


def test_resnet12_trains_and_its_model_predicts():
    network, evaluate = {"type": "resnet12", "widths": [16] * 4}, {"validation_episodes": 0}
    method = METHODS["protonet"] | {"meta_batch": 1, "meta_lr": 0.02, "train_queries": 4}
    (run,) = meta_train(
        document(method, iterations=10, network=network, evaluate=evaluate), CLASSES
    )
    predicted = run.model.adapt(SUPPORT, LABELS).predict(QUERIES)
    assert np.mean(np.array(predicted) == np.repeat(["x", "y", "z"], 8)) > 0.7


def test_any_module_trains_reproducibly_and_is_left_unchanged():
    module, spec = Recurrent(), document(METHODS["reptile"], METHODS["maml"], iterations=2)
    before, random_state = copy.deepcopy(module.state_dict()), torch.get_rng_state()
    first, again = meta_train(spec, CLASSES, module), meta_train(spec, CLASSES, module)
    assert [run.file for run in first] == [run.file for run in again]
    assert torch.equal(random_state, torch.get_rng_state())
    torch.testing.assert_close(module.state_dict(), before)
    assert "one at a time" in first[1].notes[-1]
    learned = first[1].model.module()
    assert torch.equal(learned.frozen.weight, module.frozen.weight)
    assert not torch.equal(learned.rows.weight_hh_l0, module.rows.weight_hh_l0)
    support = torch.from_numpy(np.stack(SUPPORT))[:, None]
    assert set(first[0].model.adapt(support, LABELS).predict(support)) <= set(LABELS)
    with pytest.raises(InputError, match="custom network"):
        FewshotModel.load(first[0].file)


def test_maml_differentiates_attention_twice():
    attention = nn.TransformerEncoderLayer(12, 2, 8, dropout=0.0, batch_first=True)
    module = nn.Sequential(nn.Flatten(1, 2), attention, nn.Flatten(), nn.Linear(144, 3))
    (run,) = meta_train(document(METHODS["maml"], iterations=1), CLASSES, module)
    learned = run.model.module()[1].self_attn.in_proj_weight
    assert not torch.equal(learned, attention.self_attn.in_proj_weight)


def test_a_function_gives_each_seed_its_own_start_on_any_inputs():
    classes = Classes.of(PICTURES[:30].reshape(-1, 144) / 255, np.arange(30).repeat(12))
    spec = document({"type": "scratch", "inner_lr": 0.01}, seeds=2, evaluate={"steps": 20})
    first, second = meta_train(spec, classes, lambda: nn.Linear(144, 3))
    assert first.file != second.file
    assert first.metrics["test_accuracy"] > 0.7
    with pytest.raises(InputError, match=r"outputs of shape \[2, 3\], not \[2, 5\]"):
        meta_train(spec, classes, nn.Linear(144, 5))
    with pytest.raises(InputError, match="module: is required"):
        meta_train(spec, classes)


def test_a_missing_gpu_is_named(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(InputError, match="no CUDA device"):
        meta_train(document({"type": "scratch"}, device="cuda"), CLASSES)


def test_archives_are_read_without_a_service(tmp_path):
    classes = Classes.read(zipped(tmp_path / "drawings.zip", folders(PICTURES[:4])))
    assert np.array_equal(classes.inputs, PICTURES[:4].reshape(-1, 1, 12, 12))
