"""Which experiment is meant on a server that people share."""

import json

from click.testing import CliRunner

from ftml.cli import main
from ftml.client import Client
from tests.service.scenes import spec


def test_ones_own_experiments_come_before_newer_ones_of_other_people(stage):
    tokens = {name: stage.client.add_token(name).token for name in ("ana", "ben", "newcomer")}

    def shown(name, *arguments):
        env = {"FTML_URL": stage.url, "FTML_TOKEN": tokens[name]}
        return json.loads(CliRunner().invoke(main, [*arguments, "--json"], env=env).stdout)["id"]

    with Client(stage.url, tokens["ana"]) as ana, Client(stage.url, tokens["ben"]) as ben:
        hers, his = (client.submit(spec(name="quick")).id for client in (ana, ben))
        assert ana.experiment("quick").id == ana.pause("quick").id == hers
        assert ben.experiment("quick").id == his
    for name, expected in {"ana": hers, "ben": his, "newcomer": his}.items():
        assert shown(name, "status") == shown(name, "status", "quick") == expected
    assert shown("ana", "edit", "quick", "--tag", "mine") == hers
    for name in tokens:
        stage.client.remove_token(name)
