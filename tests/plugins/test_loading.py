"""From a module to a name that a spec can use."""

import json
import os
import re
import sys

import pytest
from click.testing import CliRunner

from ftml import InputError, plugins
from ftml.cli import main
from ftml.components import KNOWN
from ftml.specs import parse_spec
from tests.plugins.samples import HEAD, METHOD, OTHERS, SPEC, STEADY, ftml, python, write


def command(*arguments):
    return CliRunner().invoke(main, arguments, env={"FTML_URL": None}, catch_exceptions=False)


def test_a_named_module_is_imported_only_by_a_spec_that_needs_it(here):
    write(here, mine=STEADY, other=STEADY.replace("steady", "other"))
    os.environ["FTML_PLUGINS"] = " mine ,"
    parse_spec(SPEC | {"methods": ["fal"]})
    assert "mine" not in sys.modules
    assert parse_spec(SPEC).methods[0].rate == 0.5
    for name in ("other", "other.Steady", "other:Steady"):
        with pytest.raises(InputError, match=r"methods\.0\.type: .* is not one of .*'steady'"):
            parse_spec(SPEC | {"methods": [name]})
    assert "other" not in sys.modules


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (STEADY + "1 / 0", r"ZeroDivisionError: division by zero \(.*bad\.py, line 26\)"),
        (STEADY + "def", r"SyntaxError: invalid syntax \(.*bad\.py, line 26\)"),
        (STEADY + "raise SystemExit(2)", "SystemExit: 2"),
        ("import absent_library", "No module named 'absent_library'"),
        (STEADY.replace('"steady"', '"fal"'), "the method 'fal' is already defined by ftml"),
        (STEADY.replace("Annotated[float, Field(gt=0)]", "np.ndarray"), "numpy.ndarray"),
    ],
)
def test_one_that_fails_to_import_is_named_and_harms_no_other(here, text, cause):
    write(here, bad=text, good=STEADY.replace("steady", "good"))
    os.environ["FTML_PLUGINS"] = "bad,good"
    with pytest.raises(InputError, match=f"the plug-in 'bad' failed to import: .*{cause}"):
        parse_spec(SPEC)
    assert "steady" not in KNOWN["method"]
    parse_spec(SPEC | {"methods": ["good", "fal"]})
    write(here, bad=STEADY)
    parse_spec(SPEC)


def test_a_package_that_was_mended_is_imported_whole(here):
    write(here, pack____init__="from pack import a\n1 / 0", pack__a=STEADY)
    os.environ["FTML_PLUGINS"] = "pack"
    assert len(plugins.load()) == 1
    write(here, pack____init__="from pack import a")
    assert [(p.name, p.source) for p in plugins.installed().items] == [("steady", "pack.a")]


@pytest.mark.parametrize(
    ("name", "cause"), [("random", "random.py is hidden by"), ("mine.py", "as `mine` for mine.py")]
)
def test_a_name_that_cannot_mean_the_file_is_refused(here, name, cause):
    write(here, random=STEADY, mine=STEADY)
    os.environ["FTML_PLUGINS"] = name
    assert cause in plugins.load()[0]


def test_a_module_beside_one_spec_does_not_stand_in_for_that_beside_another(here):
    os.environ["FTML_PLUGINS"] = "mine"
    assert f"is installed, or lies in {here}" in plugins.load()[0]
    plugins.look_beside(write(here / "first", mine=STEADY) / "spec.yaml")
    parse_spec(SPEC)
    with pytest.raises(InputError, match=r"second/mine\.py is hidden by .*first/mine\.py"):
        plugins.look_beside(write(here / "second", mine=STEADY) / "spec.yaml")


def test_the_hash_covers_the_package_and_the_files_beside_it_that_it_imports(here):
    files = {
        "pack____init__": "from helper import RATE\n" + STEADY,
        "pack__late": "def f():\n    import deeper",
        "helper": "RATE = 1",
        "deeper": "",
        "unrelated": "",
        "pack__.ipynb_checkpoints/late-checkpoint": "",
    }
    write(here, **files)
    os.environ["FTML_PLUGINS"] = "pack"
    [plugin] = plugins.used_by(parse_spec(SPEC))
    noticed = []
    for name, text in files.items():
        write(here, **{name: text + "\n# edited"})
        try:
            plugins.require_unchanged([plugin])
        except InputError:
            noticed.append(name)
        write(here, **{name: text})
    assert noticed == ["pack____init__", "pack__late", "helper", "deeper"]
    elsewhere = write(here / "elsewhere", **files)
    [same] = json.loads(ftml(elsewhere, "plugins", "--json", FTML_PLUGINS="pack").stdout)
    assert same["hash"] == plugin.hash


def test_settings_are_validated_and_swept_in_every_role(here):
    write(here, mine=STEADY + OTHERS)
    os.environ["FTML_PLUGINS"] = "mine"
    data = {"synthetic": {"type": "level"}}
    spec = SPEC | {"data": data, "loss": "scaled", "domain": "orb"}
    sweep = {"methods.rate": [2], "loss.weight": [3], "data.synthetic.height": [4]}
    [(_, at)] = parse_spec(spec | {"sweep": sweep | {"domain.shade": [5]}}).points()
    found = at.methods[0].rate, at.loss.weight, at.data.synthetic.height, at.domain.shade
    assert found == (2, 3, 4, 5)
    assert {plugin.name for plugin in plugins.used_by(at)} == {"steady", "scaled", "level", "orb"}
    for change, message in [
        ({"methods": [{"type": "steady", "rate": 0}]}, "methods.0.rate: must be greater than 0"),
        ({"loss": {"type": "scaled", "wait": 1}}, "loss.wait: unknown key"),
        ({"sweep": {"loss.weight": [1, -1]}}, "sweep.loss.weight: must be greater than 0"),
    ]:
        with pytest.raises(InputError, match=f"^{re.escape(message)}$"):
            parse_spec(spec | change)


def test_the_command_lists_plugins_and_failures(here):
    assert command("plugins").stdout.startswith("No plug-ins")
    write(here, mine=f"{STEADY}\n__version__ = '2.1'\nprint('hello')")
    os.environ["FTML_PLUGINS"] = "mine"
    [item] = json.loads(command("plugins", "--json").stdout)
    assert [*item.values()][:4] == ["method", "steady", "mine", "2.1"]
    assert item["settings"]["rate"]["description"] == "The step size."
    os.environ["FTML_PLUGINS"] = "mine,absent"
    done = command("plugins")
    assert re.search(rf"method +steady +mine +2\.1 +{item['hash'][:12]} .*rate=0\.5", done.stdout)
    assert done.exit_code == 1 and "the plug-in 'absent' failed to import" in done.stderr


def test_the_command_checks_each_class(tmp_path):
    wrong = OTHERS.partition("class Spec")[0].replace("(z[0] - y) / 2", "(z[0] - y)")
    write(tmp_path, sub__good=HEAD + METHOD, bad=HEAD + wrong, empty="")
    good = ftml(tmp_path, "plugins", "check", "sub/good.py")
    assert good.returncode == 0 and re.search("ok +resumes exactly", good.stdout), good.stdout
    bad = ftml(tmp_path, "plugins", "check", "bad")
    assert bad.returncode == 1 and "FAILED  slope matches value" in bad.stdout
    assert "defines no plug-in" in ftml(tmp_path, "plugins", "check", "empty").stderr


def test_the_library_finds_a_module_beside_the_spec_and_a_model_names_it(tmp_path):
    folder = write(tmp_path / "study", mine=STEADY)
    (folder / "spec.json").write_text(json.dumps(SPEC))
    train = (
        "open('model', 'wb').write(ftml.run('study/spec.json').runs('steady').outcomes[0].model)"
    )
    python(tmp_path, f"import ftml; {train}", FTML_PLUGINS="mine")
    load = "import ftml\ntry: print(ftml.load('../model'))\nexcept ftml.InputError as e: print(e)"
    assert "method='steady'" in python(folder, load, FTML_PLUGINS="mine")
    assert "needs the method 'steady', which is not installed" in python(folder, load)
    write(folder, mine=STEADY.replace("rate", "pace"))
    assert "another version of the method 'steady'" in python(folder, load, FTML_PLUGINS="mine")
