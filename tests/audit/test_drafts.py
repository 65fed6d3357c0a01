"""The scratch folders in which audits are written."""

import shutil

from verifier.audit.folder import drafting


def test_what_a_killed_audit_left_is_removed_but_nothing_in_use(tmp_path):
    with drafting(tmp_path / "first", [], force=False) as running:
        (running / "page").touch()
        killed, replacing = (shutil.copytree(running.parent, tmp_path / f".verifier-{k}") for k in "ab")
        (replacing / "earlier").mkdir()
        with drafting(tmp_path / "second", [], force=False):
            assert (killed.exists(), replacing.exists(), (running / "page").exists()) == (False, True, True)
    assert sorted(path.name for path in tmp_path.iterdir()) == [".verifier-b", "first", "second"]
