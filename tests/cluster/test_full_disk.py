"""Disks that really are full or read-only."""

import subprocess
import sys

import pytest

from ftml.service import control, experiments
from ftml.service.context import open_service
from ftml.service.db.database import OUTAGES
from ftml.service.queue.reconciler import reconcile
from ftml.service.settings import Settings
from ftml.service.submission import submit
from ftml_api.probes import Probes
from tests.backends import SmallDisk
from tests.servers import environment
from tests.service.scenes import assert_whole, drain, spec

DELETE = """
import sys
from ftml.service import context, control
control.delete(context.open_service(), sys.argv[1])
"""


@pytest.mark.parametrize("deleter", ["running", "new"])
def test_deleting_makes_room_on_a_full_home(tmp_path, deleter):
    with SmallDisk(tmp_path / "disk", megabytes=40) as disk:
        service = open_service(Settings(home=disk.folder / "home"))
        kept, large = submit(service, spec()), submit(service, spec(seeds=1500))
        drain(service, x=range(1, 301))
        waiting = submit(service, spec())
        reconcile(service)
        if deleter == "new":
            service.database.engine.dispose()
            disk.fill()
            env = environment(service.settings.home)
            subprocess.run([sys.executable, "-c", DELETE, large], env=env, check=True)
        else:
            disk.fill()
            with pytest.raises(OUTAGES, match="full"):  # noqa: PT012
                while True:
                    submit(service, spec(seeds=100))
            assert experiments.get(service, waiting).waiting == "the database is full"
            checks = Probes(service).readiness().checks
            assert checks["database"] == checks["store"] == "is full"
            control.delete(service, large)
        assert Probes(service).readiness().ready
        drain(service)
        assert_whole(service, waiting)
        assert_whole(service, kept, range(1, 301))
        service.database.engine.dispose()
