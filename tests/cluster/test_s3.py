from ftml.runtime.tensorfile import unpack
from tests.backends import S3, Redis
from tests.cluster.rig import LONG, Cluster, await_checkpoint, batches


def test_a_worker_on_another_host_needs_only_the_three_urls(tmp_path, postgres):
    rows = (f"t{i % 5},{i % 11},{i * i % 13}" for i in range(60))
    (tmp_path / "rows.csv").write_text("\n".join(["task,x,y", *rows]))
    data = {"dataset": "rows", "task_column": "task", "target_column": "y"}
    # Unlike `fal`, this method ends where the order of the tasks leads it, so its models differ.
    document = {"kind": "regret", "data": data, "loss": "squared", "methods": ["fli_last"]}
    with (
        S3(tmp_path) as s3,
        Redis(tmp_path) as redis,
        Cluster(tmp_path, postgres, redis, FTML_CHECKPOINT_SECONDS=0.1, **s3.variables) as cluster,
    ):
        cluster.start_worker(FTML_HOME=tmp_path / "elsewhere")
        api = cluster.mend(workers=1).api
        assert api.get("/readyz")["ready"]
        content_hash = api.upload("rows", tmp_path / "rows.csv")["hash"]
        assert f"datasets/{content_hash}" in s3.files()
        table = api.run(document | {"seeds": 2})
        models = [
            api.http.get(f"/v1/runs/{run['id']}/model").content
            for run in api.items(f"/v1/experiments/{table}/runs")
        ]
        assert [unpack(model)[0]["kind"] for model in set(models)] == ["regret"] * 2

        resumed = api.submit(LONG)
        await_checkpoint(cluster.service, resumed)
        for action in ("cancel", "retry"):
            api.http.post(f"/v1/experiments/{resumed}/{action}")
        assert api.wait(resumed)["state"] == "succeeded"
        assert [batch.attempt for batch in batches(cluster.service, resumed)] == [2]

        for path in (f"experiments/{table}", f"experiments/{resumed}", "datasets/rows"):
            assert api.http.delete(f"/v1/{path}").status_code == 204
        assert [key.partition("/")[0] for key in s3.files()] == ["stores"]
    assert not list(tmp_path.glob("*/store"))
