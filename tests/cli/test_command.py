import contextlib
import json
import os
import pty
import re
import signal
import subprocess
import sys

import polars as pl
import psutil
import pytest
from click.testing import CliRunner

from ftml.cli import COMMANDS, main
from ftml.cli.terminal import print_table
from tests.servers import FTML, environment, is_gone, until
from tests.service.scenes import spec
from tests.staging import AWKWARD, ERROR, NOTE, labelled

SLOW = {"synthetic": {"tasks": 200_000, "features": 4}, "samples_per_task": 8}


@pytest.fixture
def ftml(stage, tmp_path, monkeypatch):
    """Runs the command in this process, against the staged server."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, status=0, url=stage.url, **options):
        env = {"FTML_URL": url, "FTML_TOKEN": None, "FTML_HOME": stage.env["FTML_HOME"]}
        result = CliRunner().invoke(main, arguments, env=env, catch_exceptions=False, **options)
        assert result.exit_code == status, result.output
        return result

    return run


def written(folder, document):
    (folder / "spec.json").write_text(json.dumps(document))
    return str(folder / "spec.json")


@contextlib.contextmanager
def started(env, *arguments, **options):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True} | options
    with subprocess.Popen([FTML, *arguments], env=env, start_new_session=True, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def test_run_prints_the_body_of_results_alone(server, tmp_path):
    with started(server.env, "run", written(tmp_path, spec()), "--json") as process:
        out, err = process.communicate()
    assert process.returncode == 0, err
    assert json.loads(out) == server.get(f"/v1/experiments/{err.split()[1]}/results")


def test_a_failed_run_shows_its_error_and_exits_1(stage, ftml, tmp_path):
    experiment = ftml("run", written(tmp_path, labelled("able", "zed")), "--detach").stdout.strip()
    stage.finish(failing={("able", 1)})
    result = ftml("status", experiment, "--wait", status=1)
    _, _, first, second, *rest = result.stdout.splitlines()
    assert (first.split()[:2], second.split()[:2]) == (["1", "zed"], ["–", "able"])
    assert rest[-2:] == [f"Failed: able: {ERROR}", f"Note: {NOTE}"]
    assert "5 of 6 runs done, 1 failed" in result.stderr
    ftml("retry", experiment, "--detach")
    stage.finish()
    assert "Failed:" not in ftml("status", "--wait").stdout


def test_only_the_winner_and_its_ranked_metric_are_bold(stage, ftml):
    experiment = stage.play(labelled("able", "zed", sweep={"data.samples_per_task": [4, 8]}))
    bold = re.findall(r"\x1b\[1m(.*?)\x1b\[0m", ftml("results", color=True).stdout)
    winners = [row.cells[2:4] for row in stage.client.table(experiment).rows if row.best]
    assert [text.strip() for text in bold] == [*winners[0], *winners[1]]
    assert winners[0][0] == "able"


def test_bad_input_is_refused_before_any_work(stage, ftml, tmp_path):
    bad = written(tmp_path, spec(seeds=[1, 1], colour="red"))
    assert ftml("run", bad, status=1).stderr.split("\n")[:2] == [
        "Error: spec.json: line 1: seeds: the seed 1 is repeated",
        "       spec.json: line 1: colour: unknown key",
    ]
    good = written(tmp_path, spec())
    assert "must end in .png" in ftml("run", good, "--plot", "a.gif", status=1).stderr
    assert "no folder" in ftml("run", good, "--plot", "nowhere/a.png", status=2).stderr
    assert "there is no experiment yet" in ftml("results", status=1).stderr
    assert "No experiments" in ftml("status").stdout
    assert not stage.client.experiments()


def test_a_name_means_the_newest_but_never_deletes_a_guess(stage, ftml):
    old, new, other = (stage.play(labelled("a", name=name)) for name in ("x", "x", "xy"))
    for reference, expected in [("x", new), (old[:8], old), ("xy", other)]:
        assert json.loads(ftml("status", reference, "--json").stdout)["id"] == expected
    assert "fits 2 experiments" in ftml("delete", "x", "--yes", status=1).stderr
    for reference in ("y", "", "a\nb"):
        assert "there is no experiment" in ftml("delete", reference, "--yes", status=1).stderr
    ftml("delete", old, input="n\n", status=1)
    ftml("delete", "xy", input="y\n")
    assert [line.split()[0] for line in ftml("list").stdout.splitlines()[2:]] == [new, old]


def test_reports_are_written_as_their_suffixes_say(stage, ftml, tmp_path):
    experiment = stage.play(labelled(*AWKWARD))
    assert all(label in ftml("results").stdout for label in AWKWARD[:2])
    assert f"Minus {AWKWARD[0]}" in ftml("compare").stdout
    assert (
        len(json.loads(ftml("compare", "--baseline", "__proto__", "--json").stdout)["items"]) == 12
    )
    for name in ("a.csv", "a.md", "a.tex", "a.json"):
        ftml("export", "-o", name)
    assert (tmp_path / "a.csv").read_text() == ftml("export").stdout
    assert (tmp_path / "a.md").read_text().startswith("| Rank | Method |")
    assert r"\begin{tabular}" in (tmp_path / "a.tex").read_text()
    assert json.loads((tmp_path / "a.json").read_text()) == stage.client.experiment(experiment).spec
    ftml("export", "-o", "a.parquet", "--content", "curves", "--max-points", "2")
    assert set(pl.read_parquet(tmp_path / "a.parquet")["x"]) == {1, 30}
    ftml("plot", "-o", "a.svg", "--kind", "bounds", "--title", "A title")
    assert ">A title<" in (tmp_path / "a.svg").read_text()
    assert "give --format" in ftml("export", "-o", "a.xls", status=1).stderr


@pytest.mark.parametrize(
    "arguments",
    [
        "export -o a.csv --content runs --method zed",
        "export -o a.csv --content curves --max-points 3",
        "export -o a.tex --other first",
        "export -o a.yaml",
        "plot -o a.svg --other first --width 200",
    ],
)
def test_files_are_the_same_from_a_server_and_from_its_home(stage, ftml, tmp_path, arguments):
    stage.play(labelled("able", name="first"))
    stage.play(labelled("able", "zed", name="second"))
    file = tmp_path / arguments.split()[2]
    ftml(*arguments.split())
    served = file.read_bytes()
    file.unlink()
    ftml(*arguments.split(), url=None)
    assert file.read_bytes() == served


def test_a_table_passes_no_control_character_to_the_terminal(capsys):
    print_table(["a", "n"], [["\x1b]0;x\x07\n", "1"], ["日本語です", "22"]], right=[1])
    assert capsys.readouterr().out.splitlines()[2:] == [" ]0;x        1", "日本語です  22"]


def test_ctrl_c_leaves_a_servers_experiment_running(stage, tmp_path):
    ours, theirs = pty.openpty()
    env, screen = stage.env | {"TERM": "xterm"}, bytearray()
    path = written(tmp_path, labelled("a", name="[/x]"))

    def shows(text):
        return until(lambda: screen.extend(os.read(ours, 4096)) or text in screen, pause=0)

    with started(env, "run", path, stderr=theirs) as process:
        os.close(theirs)
        shows(b"no worker")
        stage.advance(fraction=0.5)
        shows(b"50%")
        os.killpg(process.pid, signal.SIGINT)
        shows(b"ftml cancel")
        assert process.wait() == 130
    os.close(ours)
    assert stage.client.experiments()[0].state == "running"


def test_without_a_server_every_command_works_on_ftml_home(tmp_path):
    env = environment(tmp_path / "home")

    def local(*arguments):
        with started(env, *arguments) as process:
            out, err = process.communicate()
        assert process.returncode == 0, err
        return out

    assert "No experiments" in local("status")
    assert not (tmp_path / "home").exists()
    with started(env, "run", written(tmp_path, spec(data=SLOW)), "--workers", "1") as process:
        slow = process.stderr.readline().split()[1]
        children = psutil.Process(process.pid).children(recursive=True)
        os.killpg(process.pid, signal.SIGINT)
        err = process.communicate()[1]
    assert (process.returncode, "Traceback" in err, f"ftml retry {slow}" in err) == (
        130,
        False,
        True,
    )
    until(lambda: all(map(is_gone, children)))
    table = local("run", written(tmp_path, spec()), "--workers", "1", "--plot", tmp_path / "a.pdf")
    assert (tmp_path / "a.pdf").read_bytes().startswith(b"%PDF")
    assert "single_task" in table
    assert local("results") == table
    assert [e["state"] for e in json.loads(local("list", "--json"))] == ["succeeded", "cancelled"]


@pytest.mark.parametrize(("arguments", "remote"), [("--help", 0), ("status", 0), ("status", 1)])
def test_quick_commands_load_nothing_heavy(stage, arguments, remote):
    stage.play(labelled("a"))
    env = stage.env if remote else environment(stage.service.settings.home)
    command = [sys.executable, "-X", "importtime", FTML, arguments]
    done = subprocess.run(command, env=env, capture_output=True, text=True, check=True)
    loaded = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "click" in loaded
    assert not loaded & {"torch", "numpy", "polars", "fastapi", "celery", "alembic"}
    assert all(
        word in done.stdout for word in (COMMANDS if arguments == "--help" else ["succeeded"])
    )
