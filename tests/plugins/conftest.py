import sys

import pytest

from ftml.components import KNOWN


@pytest.fixture
def here(tmp_path, monkeypatch):
    """A current folder for plug-ins that this process imports, and has forgotten afterwards."""
    import ftml.specs  # noqa: F401

    known = {role: dict(named) for role, named in KNOWN.items()}
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [entry for entry in sys.path if entry not in ("", ".")])
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setenv("FTML_PLUGINS", "")
    monkeypatch.setenv("FTML_PLUGIN_PATH", "")
    yield tmp_path
    for role, named in KNOWN.items():
        for name in named.keys() - known.get(role, {}).keys():
            del named[name]
    for name, module in list(sys.modules.items()):
        if str(vars(module).get("__file__")).startswith(str(tmp_path)):
            del sys.modules[name]
