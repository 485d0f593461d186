"""A tuned experiment on real workers, through the API, the client and the command."""

import json

import pytest
from click.testing import CliRunner

import ftml
from ftml.cli import main
from tests.service.test_tuning import TUNED, in_one_process


@pytest.mark.compiled
def test_trials_are_served_drawn_listed_and_kept_when_seeds_are_added(server):
    experiment = server.run(TUNED | {"seeds": 1})
    expected = in_one_process(json.dumps(TUNED))
    environment = {"FTML_URL": server.url, "FTML_TOKEN": server.token}
    with ftml.Client(server.url, server.token) as client:
        assert client.trials(experiment) == expected.trials()
        assert client.trials(experiment, "fal", 0, True) == expected.trials("fal", 0, True)
        assert client.figure(experiment, "trials").spec == expected.plot("trials").spec
        client.extend(experiment, seeds=2)
        client.wait(experiment)
        chosen = [row.cells[-1] for row in expected.table().rows]
        assert [row.cells[-1] for row in client.table(experiment).rows] == chosen
        assert client.trials(experiment) == expected.trials()
        means = [
            [r.mean for r in own.items] for own in (client.results(experiment), expected.results())
        ]
        assert means[0] == pytest.approx(means[1], rel=1e-4)
    assert server.http.get(f"/v1/experiments/{experiment}/trials?method=other").status_code == 422

    printed = CliRunner().invoke(main, ["trials", experiment], env=environment).output
    assert (printed.count("succeeded"), printed.count("chosen")) == (12, 2)
