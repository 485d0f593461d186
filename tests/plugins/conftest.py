import sys

import pytest

from ftml.components import KNOWN, is_plugin


@pytest.fixture
def here(tmp_path, monkeypatch):
    """A current folder for plug-ins that this process imports, and has forgotten afterwards."""
    import ftml.specs  # noqa: F401

    known = {role: dict(named) for role, named in KNOWN.items()}
    for role, named in known.items():  # Other tests leave classes of their own.
        KNOWN[role] = {name: cls for name, cls in named.items() if not is_plugin(cls)}
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [entry for entry in sys.path if entry not in ("", ".")])
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setenv("FTML_PLUGINS", "")
    monkeypatch.setenv("FTML_PLUGIN_PATH", "")
    yield tmp_path
    KNOWN.update(known)
    for name, module in list(sys.modules.items()):
        if str(getattr(module, "__dict__", {}).get("__file__")).startswith(str(tmp_path)):
            del sys.modules[name]
