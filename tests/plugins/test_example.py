"""examples/plugin, installed as a package, on a cluster with Postgres and Redis."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from ftml.specs.text import read_spec
from tests.backends import Redis
from tests.cluster.rig import HASTY, Cluster, assert_same, await_checkpoint, child_of
from tests.fewshot.samples import drawings, folders, zipped
from tests.plugins.samples import STEADY, write
from tests.servers import until

EXAMPLE = Path(__file__).parents[2] / "examples" / "plugin"
UNCOMPILABLE = STEADY.replace("self.tasks_seen += 1", "self.tasks_seen += len(open('a').name)")


@pytest.fixture(scope="module")
def cluster(tmp_path_factory, postgres):
    folder = tmp_path_factory.mktemp("example")
    source = shutil.copytree(EXAMPLE, folder / "source")
    offline = "--no-index", "--no-deps", "--no-build-isolation", "--no-compile"
    install = [
        sys.executable,
        "-m",
        "pip",
        "install",
        *offline,
        "--target",
        folder / "site",
        source,
    ]
    subprocess.run(install, check=True, capture_output=True)
    shutil.rmtree(source)
    write(folder / "site", uncompilable=UNCOMPILABLE)
    variables = HASTY | {"PYTHONPATH": folder / "site", "FTML_PLUGINS": "uncompilable"}
    with Redis(folder) as redis, Cluster(folder, postgres, redis, **variables) as started:
        started.mend(workers=1)
        pictures = drawings(classes=60, each=20)
        started.api.upload("omniglot", zipped(folder / "omniglot.zip", folders(pictures)))
        yield started


@pytest.mark.parametrize("file", sorted(EXAMPLE.glob("*.yaml")), ids=lambda file: file.name)
def test_each_spec_takes_under_a_minute_of_one_core(cluster, file):
    child = child_of(cluster.mend(workers=1).workers[0])
    before = sum(child.cpu_times()[:2])
    experiment = cluster.api.status(cluster.api.run(read_spec(file)))
    assert sum(child.cpu_times()[:2]) - before < 60
    assert {plugin["version"] for plugin in experiment["plugins"]} == {"1.0.0"}


def test_a_killed_run_waits_for_a_worker_with_the_package_and_ends_as_an_unbroken_one(cluster):
    api, spec = cluster.mend(workers=1).api, read_spec(EXAMPLE / "trend.yaml")
    spec["data"]["synthetic"]["tasks"] = 8_000
    spec["methods"] = ["trend"]
    unbroken, experiment = api.run(spec), api.submit(spec)
    cluster.holder(await_checkpoint(cluster.service, experiment)).kill()
    cluster.start_worker(PYTHONPATH="", FTML_PLUGINS="")
    until(lambda: "'trend' from ftml_example" in (api.status(experiment)["waiting"] or ""))
    cluster.start_worker()
    assert_same(api, experiment, unbroken)
    assert cluster.events()["restarts"] == 0
    cluster.workers.pop(-2).stop()


def test_a_killed_deep_method_on_the_packages_network_ends_as_an_unbroken_one(cluster):
    api, spec = cluster.mend(workers=1).api, read_spec(EXAMPLE / "residual.yaml")
    spec["methods"] = [spec["methods"][0] | {"meta_iterations": 30}]
    spec["evaluate"] = {"episodes": 10, "validation_episodes": 2}
    unbroken, experiment = api.run(spec), api.submit(spec)
    await_checkpoint(cluster.service, experiment)
    child_of(cluster.workers[0]).kill()
    assert_same(api, experiment, unbroken)
    assert cluster.events()["restarts"] == 0


def test_code_that_does_not_compile_fails_at_its_own_line(cluster):
    spec = read_spec(EXAMPLE / "trend.yaml") | {"methods": ["steady", "fal"]}
    experiment = cluster.api.wait(cluster.api.submit(spec))
    assert "uncompilable.py, line 24: `self.tasks_seen += len(open(" in experiment["error"]
    assert (experiment["progress"]["succeeded"], experiment["progress"]["failed"]) == (8, 8)
