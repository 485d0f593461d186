import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families
from scipy import stats

from ftml.runtime.progress import Outcome
from ftml.service import curves, results
from ftml.service.queue import leases
from tests.service.scenes import advance, claim, drain, finish, refusal, spec, value

FAILING = {("fal", 1)}


def interval(values):
    low, high = stats.t.interval(0.95, len(values) - 1, np.mean(values), stats.sem(values))
    return pytest.approx([np.mean(values), low, high])


def band(item):
    return [item["mean"], item["ci_low"], item["ci_high"]]


@pytest.fixture
def url(api):
    """Two points, two methods and four seeds, of which one fails for one method."""
    experiment = api.submit(spec(seeds=4, sweep={"data.samples_per_task": [8, 2]}))
    drain(api.service, x=range(1, 101), failing=FAILING)
    return f"/v1/experiments/{experiment}"


def final_metrics(service, experiment):
    return results.StoredResults(service, experiment).final_metrics()


def test_results_rest_on_the_seeds_that_succeeded(api, url):
    page = api.get(f"{url}/results")
    assert [(i["point"], i["method"], i["n"], i["failed"]) for i in page["items"]] == [
        ({"data.samples_per_task": m}, *rest)
        for m in (8, 2)
        for rest in (("single_task", 4, 0), ("fal", 3, 1))
    ]
    assert band(page["items"][1]) == interval([value("fal", seed) for seed in (0, 2, 3)])
    assert [tally["error"] for tally in page["tallies"]] == [None, "diverged"] * 2
    assert api.items(f"{url}/results", limit=3) == page["items"]
    assert api.items(f"{url}/results", method="fal", metric="score") == page["items"][1::2]
    for route in ("results", "curves", "runs"):
        assert "single_task, fal" in refusal(api.http.get(f"{url}/{route}?method=x"))["method"]


def test_the_names_of_metrics_are_listed(api, url):
    experiment, empty = url.rpartition("/")[2], api.submit(spec())
    for names, expected in ((final_metrics, "score"), (curves.curve_metrics, "regret")):
        assert (names(api.service, experiment), names(api.service, empty)) == ([expected], [])


@pytest.mark.parametrize(
    ("route", "stored"),
    [("results?", "score"), ("compare?baseline=fal&", "score"), ("curves?", "regret")],
)
def test_a_missing_metric_is_refused_once_the_experiment_has_ended(api, route, stored):
    experiment = api.submit(spec(sweep={"data.samples_per_task": [2, 8]}))
    url = f"/v1/experiments/{experiment}/{route}metric="
    finish(api.service, claim(api.service))
    assert api.http.get(f"{url}nope").json()["items"] == []
    drain(api.service)
    assert refusal(api.http.get(f"{url}nope")) == {"metric": f"'nope' is not one of {stored}"}
    assert api.http.get(url + stored).json()["items"]


def test_comparison_is_paired_by_seed(api, url):
    first, _ = api.items(f"{url}/compare", baseline="fal")
    assert (first["method"], first["n"], first["failed"]) == ("single_task", 3, 1)
    assert band(first) == interval([value("single_task", s) - value("fal", s) for s in (0, 2, 3)])
    assert "baseline" in refusal(api.http.get(f"{url}/compare?baseline=x"))
    assert refusal(api.http.get(f"{url}/compare")) == {"baseline": "is required"}


def test_curves_are_whole_thinned_or_of_one_seed(api, url):
    every = api.items(f"{url}/curves", limit=3)
    whole = every[1]
    assert (len(every), whole["x"], whole["n"], whole["failed"]) == (4, [*range(1, 101)], 3, 1)
    assert [series[9] for series in band(whole)] == interval(
        [value("fal", s, 10) for s in (0, 2, 3)]
    )
    assert api.items(f"{url}/curves", point=1) == every[2:]
    thinned = api.items(f"{url}/curves", method="fal", metric="regret", max_points=4)[0]
    assert (thinned["x"], thinned["mean"]) == ([1, 34, 67, 100], whole["mean"][::33])
    one = api.items(f"{url}/curves", method="fal", seed=2, max_points=1)[0]
    assert (one["n"], band(one)) == (1, [[value("fal", 2, 100)], [None], [None]])


def test_curves_can_be_read_while_runs_go_on_and_never_mix_stages(api):
    experiment = api.submit(spec(methods=["fal"], seeds=2))
    url = f"/v1/experiments/{experiment}"
    assert api.items(f"{url}/curves") == api.items(f"{url}/results") == []
    leases.report_failure(api.service, claim(api.service), "split it", raised=True)
    ahead = advance(api.service, claim(api.service), [1, 2, 3])
    advance(api.service, claim(api.service), [1, 2])
    (curve,) = api.items(f"{url}/curves")
    assert (curve["x"], curve["n"], curve["partial"]) == ([1, 2], 2, True)
    finish(api.service, ahead, [4])
    (curve,) = api.items(f"{url}/curves")
    assert (curve["x"], curve["n"], curve["partial"]) == ([1, 2, 3, 4], 1, False)


@pytest.mark.parametrize("route", ["results", "curves"])
def test_a_page_does_not_shift_when_earlier_runs_finish(api, route):
    experiment = api.submit(spec(sweep={"data.samples_per_task": [2, 8]}))
    url = f"/v1/experiments/{experiment}/{route}"
    finish(api.service, claim(api.service))  # The longer batch, which is the second point.
    first = api.get(url, limit=1)
    drain(api.service)
    rest = api.get(url, cursor=first["next_cursor"])
    assert first["items"] + rest["items"] == api.items(url)[2:]


def test_notes_reach_the_run_and_the_tally(api):
    experiment = api.submit(spec(methods=["fal"], seeds=2))
    ended = [Outcome("fal", 0, notes=["Vacuous.", "Short."]), Outcome("fal", 1, notes=["Vacuous."])]
    advance(api.service, claim(api.service), [1], ended)
    assert api.items("/v1/runs")[0]["notes"] == ["Vacuous.", "Short."]
    (tally,) = api.get(f"/v1/experiments/{experiment}/results")["tallies"]
    assert tally["notes"] == ["Vacuous.", "Short."]


@pytest.mark.parametrize("sort", ["id", "-id", "method", "-state", "score", "-score"])
def test_runs_page_in_any_order(api, url, sort):
    name = sort.lstrip("-")
    fields = [run | run["metrics"] for run in api.items(f"{url}/runs")]
    expected = sorted((run[name], run["id"]) for run in fields if name in run)
    found = api.items("/v1/runs", sort=sort, limit=3)
    assert [run["id"] for run in found] == [i for _, i in expected][:: -1 if "-" in sort else 1]


def test_runs_are_filtered_across_experiments(api, url):
    api.submit(spec())
    assert len(api.items("/v1/runs", method="fal")) == 8 + 3
    assert [run["error"] for run in api.items("/v1/runs", state="failed")] == ["diverged"] * 2
    found = api.items("/v1/runs", metric="score", min=27, max=44, sort="-score")
    assert [run["metrics"]["score"] for run in found] == [44, 44, 27, 27]
    assert "metric" in refusal(api.http.get("/v1/runs?min=1"))
    assert "min" in refusal(api.http.get("/v1/runs?metric=score&min=nan"))


def test_each_run_has_its_own_model(api, url):
    for run in api.items(f"{url}/runs", seed=1):
        assert api.get(f"/v1/runs/{run['id']}") == run
        response = api.http.get(f"/v1/runs/{run['id']}/model")
        if run["has_model"]:
            assert response.content == b"single_task1"
        else:
            assert "failed run" in refusal(response, 404)[""]


def test_metrics_and_workers_show_the_queue(api, url):
    def sample():
        families = text_string_to_metric_families(api.http.get("/metrics").text)
        return {(s.name, *s.labels.values()): s.value for f in families for s in f.samples}

    before = sample()
    api.submit(spec(device="cuda"))
    leases.report_failure(api.service, claim(api.service, "cuda"), "died", raised=False)
    after = sample()
    assert [after["ftml_runs", state] for state in ("queued", "succeeded", "failed")] == [6, 14, 2]
    assert after["ftml_queue_depth", "cuda"] == 1
    assert after["ftml_queue_age_seconds", "cuda"] > 0
    assert after["ftml_batch_retries_total",] == before["ftml_batch_retries_total",] + 1
    (queue,) = api.get("/v1/workers")["queues"]
    assert (queue["device"], queue["batches"], queue["runs"]) == ("cuda", 1, 6)
