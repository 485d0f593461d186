import sys

import pytest


@pytest.fixture
def here(tmp_path, monkeypatch, _only_built_in_classes):
    """A current folder for plug-ins that this process imports, and has forgotten afterwards."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [entry for entry in sys.path if entry not in ("", ".")])
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setenv("FTML_PLUGINS", "")
    monkeypatch.setenv("FTML_PLUGIN_PATH", "")
    yield tmp_path
    for name, module in list(sys.modules.items()):
        if str(getattr(module, "__dict__", {}).get("__file__")).startswith(str(tmp_path)):
            del sys.modules[name]
