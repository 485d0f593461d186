import itertools
import random

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import chisquare

from ftml.data.images.index import PictureIndex
from ftml.errors import InputError
from ftml.fewshot.episodes import Place, Protocol, Stream, distinct
from ftml.fewshot.library import Classes
from ftml.fewshot.plan import make_plan
from ftml.fewshot.sources.pictures import Pictures, _Classes
from ftml.runtime.admission import admit
from tests.fewshot.samples import METHODS, small_spec

REPTILE = METHODS["reptile"]


def index_of(counts, splits=None):
    names = [f"class{number}" for number in range(len(counts))]
    return PictureIndex("folders", 12, 1, names, counts, splits or ["train"] * len(counts))


def plan_of(spec, index):
    return make_plan(spec, Pictures(spec, Classes(torch.empty(0, 1, 12, 12), index).pictures()), 0)


def classes_of(spec, index):
    return {split: own.classes.tolist() for split, own in plan_of(spec, index).sources.items()}


def drawn(inputs, counts, protocol, seed=0, turned=False):
    pictures, classes = Classes(inputs, index_of(counts)).pictures(), np.arange(len(counts))
    source = _Classes(protocol, Stream.TEST, pictures, classes, turned, pictures.shape)
    return source.draw([seed], [0, 1], 2, Place(torch.device("cpu"), torch.float32))


@given(
    counts=st.lists(st.integers(5, 9), min_size=4, max_size=9),
    protocol=st.builds(
        Protocol,
        st.integers(2, 4),
        st.integers(1, 3),
        st.integers(0, 2),
        st.integers(0, 5),
        st.integers(2, 9),
    ),
    seed=st.integers(0, 2**31 - 1),
)
def test_support_and_queries_never_overlap_and_labels_follow_classes(counts, protocol, seed):
    owner = torch.arange(len(counts)).repeat_interleave(torch.tensor(counts))
    episodes = drawn(torch.arange(len(owner))[:, None], counts, protocol, seed)
    for x, y, order, query_x, query_y, classes in (episodes.at((0, task)) for task in range(4)):
        rows, labels = torch.cat([x, query_x])[:, 0], torch.cat([y, query_y])
        assert len(rows.unique()) == protocol.ways * (protocol.shots + protocol.queries)
        uses = order.flatten().bincount(minlength=len(x))
        assert len(uses) == len(x) and uses.max() - uses.min() <= 1
        assert torch.equal(owner[rows], classes[labels])
        assert len(classes.unique()) == protocol.ways


def test_every_ordered_choice_is_equally_likely():
    drawn = distinct([np.random.default_rng(0)], np.full((1, 24_000), 5), 3)[0]
    choices, counts = np.unique(drawn, axis=0, return_counts=True)
    assert choices.tolist() == [list(p) for p in itertools.permutations(range(5), 3)]
    assert chisquare(counts).pvalue > 0.01


def test_a_rotated_class_turns_all_its_pictures_alike():
    pictures = torch.rand(12, 2, 4, 4)
    task = drawn(pictures, [4] * 3, Protocol(12, 2, 0, 0, 2), turned=True).at((0, 0))
    assert sorted(task.classes.tolist()) == list(range(12))
    for x, variant in zip(task.x, task.classes[task.y].tolist(), strict=True):
        members = pictures[4 * (variant % 3) :][:4].rot90(variant // 3, (2, 3))
        assert (members == x).flatten(1).all(1).any()


@given(classes=st.integers(12, 200), ways=st.integers(2, 4))
def test_no_class_is_in_two_splits(classes, ways):
    splits = classes_of(small_spec(REPTILE, data={"ways": ways}), index_of([12] * classes))
    assert sorted(c for members in splits.values() for c in members) == list(range(classes))
    assert min(len(splits[name]) for name in ("train", "validation", "test")) >= ways


def test_the_split_ignores_global_random_state_and_the_seed():
    def split(seed):
        random.seed(seed)
        np.random.seed(seed)
        torch.manual_seed(seed)
        return classes_of(small_spec(REPTILE, seeds=[seed]), index_of([12] * 50))

    assert split(1) == split(2)
    assert [len(split(1)[name]) for name in ("train", "validation", "test")] == [32, 8, 10]


def test_given_splits_are_kept_and_validation_comes_from_training():
    splits = classes_of(small_spec(REPTILE), index_of([12] * 20, ["train"] * 16 + ["test"] * 4))
    assert sorted(splits["test"]) == [16, 17, 18, 19]
    assert sorted(splits["train"] + splits["validation"]) == list(range(16))


def test_with_few_classes_there_is_no_validation_and_a_note_says_so():
    plan = plan_of(small_spec(REPTILE), index_of([12] * 7))
    assert set(plan.sources) == {"train", "test"}
    assert "validation curve" in plan.notes[0]
    with pytest.raises(InputError, match="only 0 classes are left to validate on"):
        plan_of(small_spec(REPTILE, evaluate={"episodes": 0}), index_of([12] * 7))


@pytest.mark.parametrize(
    ("method", "changes", "message"),
    [
        (REPTILE, {"data": {"ways": 16}}, "data.ways: is 16, but only 14 of the data set's 30"),
        (REPTILE, {"data": {"ways": 31}}, "data.ways: is 31"),
        (REPTILE, {"data": {"shots": 12}}, "data.shots: an episode takes 13 pictures.* has 12$"),
        (REPTILE, {"evaluate": {"queries": 11}}, "takes 13 pictures"),
        (REPTILE | {"train_shots": 13}, {}, "methods.0.train_shots: .* train class 'class"),
        ({"type": "protonet", "train_ways": 20}, {}, "trains on 20 classes at a time, but .* 19"),
        (METHODS["maml"] | {"train_queries": 11}, {}, "takes 13 pictures"),
        (METHODS["maml"] | {"inner_steps": 10_000}, {"network": {}}, "methods.0: .* GiB"),
    ],
)
def test_asking_for_more_than_there_is_is_refused(stored, method, changes, message):
    with pytest.raises(InputError, match=message):
        admit(small_spec(method, **changes), stored)


def test_a_small_class_is_refused_or_dropped_but_never_cut():
    index = index_of([12] * 19 + [2], ["train"] * 15 + ["test"] * 5)
    with pytest.raises(InputError, match=r"'class19' has 2; `data.small_classes: drop`"):
        plan_of(small_spec(REPTILE), index)
    plan = plan_of(small_spec(REPTILE, data={"small_classes": "drop"}), index)
    assert sorted(plan.sources["test"].classes) == [15, 16, 17, 18]
    assert plan.notes == ["Left out 1 test classes with under 3 pictures."]


def test_a_table_is_not_pictures(tmp_path):
    (tmp_path / "table").write_bytes(b"PAR1" + bytes(64) + b"PAR1")
    with pytest.raises(InputError, match=r"data.dataset: .* does not hold pictures; for a table"):
        admit(small_spec(REPTILE), tmp_path / "table")


def test_the_cost_grows_with_the_work(stored):
    short, long = (admit(small_spec(REPTILE, iterations=n), stored) for n in (100, 1_000))
    assert 5 < long.seconds_per_seed / short.seconds_per_seed < 10.1
