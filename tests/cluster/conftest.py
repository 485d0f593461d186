import pytest

from tests.backends import Postgres, Redis
from tests.cluster.rig import HASTY, LONG, SHORT, Cluster


@pytest.fixture(scope="session")
def shared_cluster(tmp_path_factory):
    """Its Postgres is its own, since tests crash it."""
    folder = tmp_path_factory.mktemp("cluster")
    with Postgres() as postgres, Redis(folder) as redis:
        with Cluster(folder, postgres, redis, **HASTY) as cluster:
            cluster.mend(workers=2)
            cluster.long, cluster.short = cluster.api.run(LONG), cluster.api.run(SHORT)
            yield cluster
        logs = "".join(path.read_text() for path in folder.glob("[sw]*.log"))
        assert postgres.password not in logs
        assert redis.password not in logs


@pytest.fixture
def cluster(shared_cluster):
    """Two idle workers, and the unbroken experiments `long` and `short` to compare with."""
    yield shared_cluster.mend(workers=2)
    api = shared_cluster.api
    for state in ("queued", "running", "paused"):
        for experiment in api.items("/v1/experiments", state=state):
            api.http.delete(f"/v1/experiments/{experiment['id']}")
