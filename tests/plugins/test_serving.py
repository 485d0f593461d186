"""Plug-ins on a real server and worker, those that misbehave included. Nothing is compiled."""

import csv
import io
import json
import re

import jsonschema
import openapi_spec_validator
import psutil
import pytest
from playwright.sync_api import expect

from ftml.client import Client
from tests.browser.browsers import launched
from tests.browser.conftest import page  # noqa: F401
from tests.plugins.samples import OTHERS, SPEC, STEADY, ftml, interpreting, write
from tests.servers import Server

UNRULY = """

class Unruly(Steady):
    type: Literal["unruly"]
    does: str

    def start(self):
        super().start()
        self.unlucky = self.random.bit_generator.seed_seq.entropy[0] == 1

    def end_task(self, rows, optimum):
        import ctypes, sys, time

        if self.does == "raise" and self.unlucky:
            raise ValueError("<b>no luck</b>")
        if self.does == "talk" and not self.tasks_seen:
            import os

            print("my token is", os.environ["MY_TOKEN"])
            os.write(2, b"waiting \\xff\\n")
            while not os.path.exists(__file__ + ".heard"):
                time.sleep(0.05)
            print("no line end", end="")
        if self.does == "exit":
            sys.exit(3)
        if self.does == "hang":
            time.sleep(1000)
        if self.does == "crash":
            ctypes.string_at(0)
        if self.does == "import":
            with open(__file__.replace("mine.py", "late.py"), "w") as file:
                file.write("# edited")
            import late
"""
SOURCE = STEADY + OTHERS + UNRULY
FATAL = "import ctypes, sys\nif sys.argv[0].endswith('ftml_worker/child.py'):\n ctypes.string_at(0)"


def line_of(text):
    return SOURCE[: SOURCE.index(text)].count("\n") + 1


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    only_here = STEADY.replace("teady", "tranded")
    modules = {"mine": SOURCE, "late": "", "broken": "1 / 0", "fatal": f"{FATAL}\n{only_here}"}
    return write(tmp_path_factory.mktemp("plugins"), **modules)


@pytest.fixture(scope="module")
def served(folder):
    variables = {"FTML_PLUGINS": "mine,broken,fatal", "FTML_PLUGIN_PATH": folder}
    variables["MY_TOKEN"] = "made-up-for-a-test"
    with Server(interpreting(folder / "home", FTML_HANG_SECONDS=5, **variables), 1) as server:
        yield server


@pytest.fixture(scope="module")
def finished(served):
    data = {"synthetic": {"type": "level", "tasks": 4, "features": 2}, "samples_per_task": 2}
    more = {"data": data, "loss": "scaled", "domain": "orb", "sweep": {"methods.rate": [0.25, 1]}}
    return served.run(SPEC | more)


@pytest.fixture
def browser():
    with launched() as started:
        yield started


def test_the_server_and_its_worker_say_what_they_have(served):
    [worker], offered = served.items("/v1/workers"), served.get("/v1/plugins")
    assert {p["name"] for p in worker["plugins"]} == {"steady", "unruly", "scaled", "level", "orb"}
    assert {p["hash"] for p in worker["plugins"]} < {p["hash"] for p in offered["items"]}
    broken, fatal = worker["plugin_failures"]
    assert [broken] == offered["failures"] and "'broken' failed to import: ZeroDiv" in broken
    assert re.search(r"'fatal' failed to import: .*signal 11.*fatal\.py\", line 3", fatal, re.S)
    api = psutil.Process(served.pid)
    assert not [mapped for mapped in api.memory_maps() if re.search("torch|numba", mapped.path)]


def test_settings_are_in_openapi(served):
    document = served.get("/openapi.json")
    openapi_spec_validator.validate(document)
    schemas = document["components"]["schemas"]
    assert schemas["Steady"]["properties"]["rate"]["description"] == "The step size."
    assert "seed" in schemas["Run"]["properties"] and "weight" in schemas["Spec.Run"]["properties"]
    validator = jsonschema.Draft202012Validator(document | {"$ref": "#/components/schemas/Spec"})
    for weight in (1, 0):
        loss, data = {"type": "scaled", "weight": weight}, {"synthetic": {"type": "level"}}
        assert validator.is_valid(SPEC | {"loss": loss, "data": data}) == bool(weight)


def test_its_own_curves_and_metrics_are_reported_like_any_other(served, finished):
    path = f"/v1/experiments/{finished}"
    curves = served.items(f"{path}/curves", metric="stride")
    assert [curve["mean"] for curve in curves] == [[0.25] * 4, [1] * 4]
    assert [item["mean"] for item in served.items(f"{path}/results", metric="tasks_seen")] == [4, 4]
    contents = served.get(f"{path}/contents")
    assert {"name": "stride", "title": "Stride"} in contents["curves"]
    assert {"name": "tasks_seen", "title": "Tasks seen"} in contents["finals"]
    assert "Tasks seen" in served.get(f"{path}/table", metric="tasks_seen")["headers"]
    for kind in ("curves", "final"):
        assert "Stride" in json.dumps(served.get(f"{path}/figure", metric="stride", kind=kind))


@pytest.mark.parametrize(
    ("does", "line", "cause"),
    [
        ("raise", "raise ValueError", "ValueError: <b>no luck</b>\nTraceback"),
        ("exit", "sys.exit", "SystemExit: 3\nTraceback"),
        ("hang", "time.sleep(1000)", "'unruly' from mine hung: it made no progress for 5 s"),
        ("crash", "ctypes.string_at", "(Segmentation fault) in a batch with the method 'unruly'"),
        ("import", "import late", "late.py has changed since the worker started"),
    ],
)
def test_one_that_misbehaves_fails_its_own_runs_with_its_line(served, folder, does, line, cause):
    methods = ["fal", {"type": "unruly", "does": does}, "steady"]
    experiment = served.submit(SPEC | {"methods": methods})
    state = served.wait(experiment)["state"]
    write(folder, late="")
    assert state == "failed"
    for run in served.items(f"/v1/experiments/{experiment}/runs"):
        if run["method"] != "unruly" or (does, run["seed"]) == ("raise", 0):
            assert run["state"] == "succeeded"
        else:
            assert cause in run["error"] and f'mine.py", line {line_of(line)}' in run["error"]


def test_what_it_prints_is_masked_and_followed_live(served, folder):
    methods = [{"type": "unruly", "does": "talk"}]
    experiment = served.submit(SPEC | {"methods": methods, "seeds": 1})
    with Client(served.url, served.token) as client:
        for entry in client.logs(experiment, follow=True):
            if "waiting" in entry.text:
                (folder / "mine.py.heard").touch()
    lines = ftml(folder, "logs", experiment, FTML_URL=served.url).stdout.splitlines()
    printed = [line.partition(" | ")[2] for line in lines if " | " in line]
    assert printed[:2] == ["my token is ***", "waiting \ufffd"]
    assert printed[-1] == "no line end"
    assert lines[-1].endswith("the experiment succeeded")


def test_the_dashboard_shows_them(served, finished, page):  # noqa: F811
    page.goto(served.links()[0])
    page.get_by_role("link", name="Workers", exact=True).click()
    expect(page.get_by_role("cell", name="method steady (mine, ")).to_contain_text(
        "'broken' failed"
    )
    page.goto(f"{served.url}/#/experiments/{finished}")
    expect(page.locator(".facts")).to_contain_text("loss scaled (mine, ")
    curves = page.get_by_role("region", name="Curves", exact=True)
    curves.get_by_role("combobox").first.select_option("stride")
    expect(curves.locator("svg text", has_text="Stride").first).to_be_visible()


def test_everything_stays_readable_where_it_is_not_installed(served, folder, finished):
    def command(*arguments):
        done = ftml(folder, *arguments)
        assert done.returncode == 0, done.stderr
        return done.stdout

    assert "the method 'steady' from mine (hash " in command("status", finished)
    command("plot", finished, "-o", "figure.svg", "--metric", "stride")
    assert "steady" in (folder / "figure.svg").read_text()
    rows = csv.DictReader(io.StringIO(command("export", finished, "--format", "csv")))
    assert ("steady", "tasks_seen") in {(row["method"], row["metric"]) for row in rows}


def test_a_local_command_that_can_never_finish_does_the_rest_and_exits(folder, tmp_path):
    (folder / "spec.json").write_text(json.dumps(SPEC | {"methods": ["stranded", "steady"]}))
    done = ftml(tmp_path, "run", folder / "spec.json", "--workers", 1, FTML_PLUGINS="mine,fatal")
    assert done.returncode == 1
    assert re.search(r"Error: no live worker has .*'stranded'.*'fatal' failed", done.stderr)
    assert "2 of 4 runs done, 2 cancelled" in ftml(tmp_path, "status").stdout
