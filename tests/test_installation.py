"""The package works outside the checkout, installed from a wheel and from a git URL."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.servers import environment

ROOT = Path(__file__).parents[1]
SPEC = {"kind": "regret", "data": {"synthetic": {"tasks": 5}}, "methods": ["fal"]}


def call(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_ftml_run_works_once_installed(source, tmp_path):
    if not (ROOT / ".git").exists():
        pytest.skip("not a git checkout")
    package = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        call(sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, ROOT)
        (package,) = tmp_path.glob("*.whl")
    # The dependencies are borrowed as a plain folder, so the checkout's own .pth file is not read.
    call(sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv")
    (packages,) = tmp_path.glob("venv/lib/*/site-packages")
    (packages / "borrowed.pth").write_text(str(Path(pytest.__file__).parents[1]))
    python = tmp_path / "venv" / "bin" / "python"
    options = ["--no-deps", "--no-build-isolation", "--ignore-installed", "--no-index"]
    call(python, "-m", "pip", "install", *options, package)

    (tmp_path / "spec.json").write_text(json.dumps(SPEC))
    outside = {"cwd": tmp_path, "env": environment(tmp_path / "home", PYTHONPATH="")}
    where = call(python, "-c", "import ftml_migrations as m; print(m.__file__)", **outside)
    assert where.startswith(str(packages))
    printed = call(python.with_name("ftml"), "run", "spec.json", "--json", "--workers=1", **outside)
    assert {item["n"] for item in json.loads(printed)["items"]} == {1}
