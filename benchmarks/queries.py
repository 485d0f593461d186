"""Status, and pages of runs, filtered and ordered, over HTTP beside MLflow.

Each side parses its answer as plain JSON.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np

from benchmarks.harness import Measurement, report, timed
from benchmarks.mlflow_peer import NAME
from benchmarks.reports import MAIN, both_servers, made_curves

IN_ORDER = {"order_by": ["attributes.start_time ASC"]}
WORST_FIRST = {"order_by": [f"metrics.{MAIN} DESC"]}
# ftml's parameters, and MLflow's.
SEARCHES = {
    "A page of 100 of 1,000 runs": ({"limit": 100}, IN_ORDER),
    "All 1,000 runs": ({"limit": 1000}, IN_ORDER),
    "The 100 runs of greatest regret": ({"limit": 100, "sort": f"-{MAIN}"}, WORST_FIRST),
    "The 10 of greatest regret under a limit, of one method": (
        {"limit": 10, "sort": f"-{MAIN}", "method": "fox", "metric": MAIN, "max": 8},
        WORST_FIRST | {"filter": f"attributes.run_name = 'fox' and metrics.{MAIN} <= 8"},
    ),
}


def milliseconds(work: partial) -> tuple[float, object]:
    seconds, answer = timed(work, 21)
    return 1000 * seconds, answer


def cases() -> Iterator[Measurement]:
    curves = made_curves(200, 1)
    with both_servers() as (_, ftml, mlflow):
        our_id, their_id = ftml.store(curves), mlflow.store(curves, "timed")
        for case, (query, search) in SEARCHES.items():
            path = f"/v1/experiments/{our_id}/runs"
            ours, page = milliseconds(partial(ftml.server.get, path, **query))
            theirs, runs = milliseconds(partial(mlflow.runs, their_id, query["limit"], **search))
            assert len(runs) == query["limit"]
            assert [r["method"] for r in page["items"]] == [r["info"]["run_name"] for r in runs]
            np.testing.assert_allclose(
                [run["metrics"][MAIN] for run in page["items"]],
                [run["data"]["metrics"][0]["value"] for run in runs],
            )
            yield Measurement(case, ours, theirs, NAME, "ms")

        ours, status = milliseconds(partial(ftml.server.status, our_id))
        theirs, run = milliseconds(
            partial(mlflow.get, "runs/get", run_id=runs[0]["info"]["run_id"])
        )
        assert (status["state"], run["run"]["info"]["status"]) == ("succeeded", "FINISHED")
        note = "MLflow's experiments have no state, so it gives one run's"
        yield Measurement("The status of an experiment", ours, theirs, NAME, "ms", note)


if __name__ == "__main__":
    report(cases())
