import subprocess
import sys

from tests.service.scenes import drain, spec

CONFIG = """
headers = {{ Authorization = "Bearer {token}" }}

[checks]
enabled = false
not_a_server_error.enabled = true
response_schema_conformance.enabled = true

[parameters]
"path.experiment_id" = "{experiment}"
"path.run_id" = {run}
"query.wait" = 0
"query.seconds" = 0

[[operations]]
include-path-regex = "/events$"
checks.response_schema_conformance.enabled = false
"""


def test_schemathesis_finds_no_server_error(api, tmp_path):
    """Against a real experiment, so that requests get further than a 404."""
    experiment = api.submit(spec(sweep={"data.samples_per_task": [2, 3]}))
    drain(api.service, failing={("fal", 1)})
    config = CONFIG.format(
        token=api.token, experiment=experiment, run=api.items("/v1/runs")[0]["id"]
    )
    (tmp_path / "schemathesis.toml").write_text(config)
    command = [
        sys.executable,
        "-m",
        "schemathesis.cli",
        "run",
        f"{api.url}/openapi.json",
        "--phases=examples,fuzzing",
        "--exclude-operation-id=delete_experiment",
        "--exclude-operation-id=import_bundle",  # Schemathesis cannot write a zip.
        "--max-examples=12",
        "--generation-deterministic",
        "--suppress-health-check=all",
        "--request-timeout=120",
    ]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-6000:] + done.stderr
    assert len(api.items("/v1/experiments")) > 1, "no request got past the token"
