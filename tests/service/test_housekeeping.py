"""Names, tags and notes, and the room that an experiment takes."""

import pytest

from ftml.client import ApiError, Client
from tests.service.scenes import advance, claim, drain, refusal, spec


@pytest.fixture
def client(api):
    with Client(api.url, api.token) as opened:
        yield opened


def test_names_tags_and_notes_are_changed_and_found_in_any_case(client):
    first, second = client.submit(spec(name="Überprüfung")), client.submit(spec())

    def found(**filters):
        return [experiment.id for experiment in client.experiments(**filters)]

    for text in ("über", "ÜBERPRÜ", "u\u0308ber", first.id[:8]):
        assert found(name=text) == found(search=text) == [first.id]
    tags, notes = ["Paper-2", " paper-2 ", "50%"], "Для СТАТЬИ.\nSee ΣΟΦΟΣ"
    edited = client.edit(second, name=" Straße ", tags=tags, notes=notes, priority=3)
    assert (edited.name, edited.tags, edited.notes) == ("Straße", ["paper-2", "50%"], notes)
    assert (edited.priority, edited.spec["priority"], edited.spec["name"]) == (3, 3, "Straße")
    for words in ("STRASSE", "статьи paper", "σοφος", "%"):
        assert found(search=words) == [second.id]
    assert found(tag="PAPER-2") == [second.id]
    assert found(tag="paper") == found(name="paper") == found(search="über paper") == []
    assert found(search="_") == found(owner="nobody") == found(dataset="none") == []
    cleared = client.edit(second, name=None)
    assert (cleared.name, cleared.tags, cleared.priority) == (None, edited.tags, 3)
    assert found(name="straße") == []


@pytest.mark.parametrize("idle", ["sqlite"], indirect=True)
def test_the_exported_spec_has_the_new_name_and_priority_and_its_comments(api, client, tmp_path):
    rest = "kind: regret\ndata: {synthetic: {tasks: 5, features: 2}}  # small\nmethods: [fal]\n"
    (tmp_path / "spec.yaml").write_text(f"name: old\npriority: 900\n{rest}")
    id = client.edit(client.submit(tmp_path / "spec.yaml"), name="new", priority=0).id
    exported = api.http.get(f"/v1/experiments/{id}/export?content=spec&format=yaml")
    assert exported.text == f'name: "new"\npriority: 0\n{rest}'


@pytest.mark.parametrize("idle", ["sqlite"], indirect=True)
def test_a_bad_change_is_refused_whole(api, client):
    experiment = client.submit(spec(name="kept"))
    for field, value in [
        *(("name", name) for name in ("   ", "", "\u3000\u200b", "a\nb", "x" * 201, "\ud800")),
        *(("tags", tags) for tags in ([" "], "one", None, ["a\tb"], [1], ["x"] * 101)),
        *(("priority", priority) for priority in (1.5, True, "3", None, 1001)),
        *(("notes", notes) for notes in ("\0", None, "x" * 20_001)),
        ("owner", "me"),
    ]:
        with pytest.raises(ApiError, match=field):
            client.edit(experiment, **{"tags": ["new"], field: value})
    assert client.experiment(experiment).model_dump() == experiment.model_dump()
    assert "name" in refusal(api.http.post("/v1/experiments", json=spec(name="   ")))


def test_dropping_models_frees_their_room_and_keeps_the_results(api, client):
    done = client.submit(spec())
    drain(api.service)
    going = client.submit(spec())
    advance(api.service, claim(api.service), [1])
    sizes = {item.experiment_id: item for item in client.storages()}
    assert (sizes[going.id].checkpoints, sizes[going.id].models) == (len(b"after 1"), 0)
    before, results = sizes[done.id], (client.results(done), client.curves(done))
    assert before.models == 3 * len("single_task0fal0")
    assert before.curves == 2 * (3 * 8 + 9 * 4)
    assert before.total == before.models + before.curves + before.logs
    for experiment in (done, done, going):
        client.drop_models(experiment)
    assert (client.storage(done).models, client.storage(going).checkpoints) == (0, 7)
    assert (client.results(done), client.curves(done)) == results
    runs = client.runs(done)
    assert not any(run.has_model for run in runs)
    assert "no model" in refusal(api.http.get(f"/v1/runs/{runs[0].id}/model"), 404)[""]
