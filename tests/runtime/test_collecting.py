"""Importing into a user's process leaves the garbage collector as it was."""

import gc
import sys

import pytest

from verifier.runtime.collecting import import_without_collecting


@pytest.mark.parametrize("is_enabled", [True, False])
def test_the_settings_stay_even_if_the_import_fails(tmp_path, monkeypatch, is_enabled):
    (tmp_path / "failing_module.py").write_text("import gc\nraise ValueError(gc.isenabled())")
    monkeypatch.syspath_prepend(tmp_path)
    was_frozen = gc.get_freeze_count() > 0
    gc.unfreeze()
    gc.enable() if is_enabled else gc.disable()
    try:
        with pytest.raises(ValueError, match="False"):
            import_without_collecting("failing_module")
        assert (gc.isenabled(), gc.get_freeze_count()) == (is_enabled, 0)
    finally:
        gc.enable()
        if was_frozen:
            gc.freeze()
    assert "failing_module" not in sys.modules
