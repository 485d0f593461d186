from xml.etree import ElementTree

import numpy as np
import pytest
import vl_convert
from PIL import Image
from scipy import stats

from ftml.client import ApiError
from ftml.errors import InputError
from ftml.results import charts
from tests.staging import AWKWARD, MAIN, labelled, regret

SVG = "{http://www.w3.org/2000/svg}"
SIZES = {"data.samples_per_task": [4, 8, 16]}


def texts(figure):
    root = ElementTree.fromstring(figure.render("svg"))
    assert not {node.tag.removeprefix(SVG) for node in root.iter()} & {"script", "image", "a"}
    return [node.text for node in root.iter() if node.text]


def drawn(figure, kind):
    """Each mark of this kind in Vega's own layout, as a list of its items."""

    def walk(node):
        if node.get("marktype") == kind and node["role"] == "mark":
            yield node["items"]
        for child in node.get("items", ()):
            yield from walk(child)

    return list(walk(vl_convert.vegalite_to_scenegraph(figure.spec)["scenegraph"]))


def test_a_band_is_drawn_at_students_t_interval(stage):
    figure = stage.client.figure(stage.play(labelled("able", seeds=5)), "curves")
    seeds = np.array([regret("able", seed) for seed in range(5)])
    low, high = stats.t.interval(0.95, 4, seeds.mean(0), stats.sem(seeds))
    ((line,), (band,)) = drawn(figure, "line"), drawn(figure, "area")
    to_pixels = np.polynomial.Polynomial.fit(seeds.mean(0), [item["y"] for item in line], 1)
    edges = np.sort([[item["y"], item["y2"]] for item in band]).T
    np.testing.assert_allclose(edges, [to_pixels(high), to_pixels(low)], atol=1e-6)
    assert "Mean and 95% interval over 5 seeds; none failed" in texts(figure)


@pytest.mark.parametrize("kind", ["curves", "final", "bounds"])
def test_labels_stay_text_and_methods_differ_in_shape(stage, kind):
    sweep = {f"methods.{AWKWARD[3]}.guess": [0.1, 0.2]}
    experiment = stage.play(labelled(*AWKWARD, sweep=sweep))
    figure = stage.client.figure(experiment, kind, title=AWKWARD[0])
    found = texts(figure)
    assert set(AWKWARD) <= set(found)
    assert any(text.startswith(f"Guess of {AWKWARD[3]}") for text in found)
    assert len(drawn(figure, "line")) >= len(AWKWARD)
    looks = {(item["shape"], item["fill"]) for item in drawn(figure, "symbol")[0]}
    assert len({shape for shape, _ in looks}) == len(looks) == len(AWKWARD)


@pytest.mark.parametrize("options", [{"kind": "curves"}, {"kind": "final"}])
def test_failed_seeds_are_counted_and_drawn_hollow(stage, options):
    failing = {("able", 0), *(("gone", seed) for seed in range(3))}
    experiment = stage.play(labelled("able", "gone", "zed"), failing=failing)
    figure = stage.client.figure(experiment, **options)
    assert {"able (2 seeds, 1 failed)", "gone (0 seeds, 3 failed)", "zed"} <= set(texts(figure))
    solid, hollow = drawn(figure, "symbol")
    assert {item["fill"] for item in hollow} == {"white"}
    assert "white" not in {item["fill"] for item in solid}


def test_a_sweeps_legend_counts_the_failures_at_one_point(stage):
    experiment = stage.play(labelled("able", "zed", sweep=SIZES), failing={("able", 0)})
    assert "able (2 seeds, 1 failed)" in texts(stage.client.figure(experiment))


def test_swept_mappings_are_named_by_what_differs(stage):
    values = [{"tasks": 30, "features": 5, "diameter": diameter} for diameter in (0.1, 0.5)]
    experiment = stage.play(labelled("able", sweep={"data.synthetic": values}))
    for kind in ("final", "curves"):
        found = texts(stage.client.figure(experiment, kind))
        assert [t for t in found if "=" in t] == [f"Task diameter (D*) = {d}" for d in (0.1, 0.5)]


def test_a_sweep_gives_the_papers_figure_by_default(stage):
    figure = stage.client.figure(stage.play(labelled("able", "zed", sweep=SIZES)))
    assert {"Samples per task (m)", "Task-averaged regret", "4", "8", "16"} <= set(texts(figure))
    for line in drawn(figure, "line"):
        first, second = np.diff([item["x"] for item in line])
        assert first == pytest.approx(second)


def test_other_swept_settings_make_panels_and_too_many_are_refused(stage):
    sweep = SIZES | {"methods.learner": ["ogd", "omd"], "methods.growth": [1, 2, 3]}
    experiment = stage.play(labelled("able", seeds=1, sweep=sweep))
    assert len(stage.client.figure(experiment).spec["concat"]) == 6
    held = texts(stage.client.figure(experiment, against="methods.learner", point=17))
    assert {"ogd", "omd", "Samples per task (m) = 16", "Growth = 3"} <= set(held)
    assert "One seed, no interval; none failed" in held
    for options, message in [
        ({"kind": "curves"}, "point: choose one"),
        ({"point": 18}, "point: must be from 0 to 17"),
        ({"against": "loss"}, "against: 'loss' is not swept"),
        ({"kind": "curves", "point": 0, "against": "methods.growth"}, "against: applies only"),
        ({"metric": "nope"}, "metric: 'nope' is not one of"),
    ]:
        with pytest.raises(ApiError, match=message):
            stage.client.figure(experiment, **options)


@pytest.mark.parametrize("shift", [0, -6, -100])
@pytest.mark.parametrize("scale", ["auto", "linear", "log"])
def test_every_value_lies_in_the_panel_on_any_scale(stage, shift, scale):
    (curve,) = stage.client.curves(stage.play(labelled("able")), MAIN)

    def moved(method, factor):
        series = {
            k: [factor * (v + shift) for v in dict(curve)[k]] for k in charts.lines.SERIES[1:]
        }
        return curve.model_copy(update=series | {"method": method})

    style = charts.Style(height=100, scale=scale)
    figure = charts.curves([moved("small", 1), moved("large", 1e4)], style=style)
    heights = [
        item[edge] for band in drawn(figure, "area") for item in band for edge in ("y", "y2")
    ]
    assert len(heights) == 2 * 2 * 30
    assert -1e-9 <= min(heights) < max(heights) <= 100 + 1e-9


def test_long_curves_are_thinned_and_keep_their_end(stage):
    experiment = stage.play(labelled("able", seeds=2), length=5000)
    (row,) = stage.client.figure(experiment).spec["concat"][0]["layer"][0]["data"]["values"]
    assert (len(row["x"]), row["x"][0], row["x"][-1]) == (400, 1, 5000)


def test_files_are_what_their_names_say(stage, tmp_path):
    experiment = stage.play(labelled("able"))
    figure = stage.client.figure(experiment)
    for name in ("a.PNG", "a.pdf", "a.svg"):
        figure.save(tmp_path / name)
    assert Image.open(tmp_path / "a.PNG").info["dpi"] == pytest.approx((300, 300), abs=0.1)
    assert (tmp_path / "a.pdf").read_bytes().startswith(b"%PDF")
    served = stage.http.get(f"/v1/experiments/{experiment}/figure", params={"format": "svg"})
    assert served.content == (tmp_path / "a.svg").read_bytes()
    with pytest.raises(InputError, match=r"must end in \.png"):
        figure.save(tmp_path / "a.jpg")


def test_an_experiment_with_nothing_to_draw_says_so(stage):
    experiment = stage.client.submit(labelled("able")).id
    for kind in ("curves", "final", "bounds"):
        with pytest.raises(InputError, match="to draw"):
            stage.client.figure(experiment, kind)
    stage.advance(fraction=0.5)
    assert "Some curves are of unfinished runs" in texts(stage.client.figure(experiment))
