import os

import pytest

from kinhash_server.storage.files import written_whole


def test_a_file_is_replaced_whole_synced_and_private_or_not_at_all(tmp_path, monkeypatch):
    path, synced = tmp_path / "table.csv", []
    path.write_text("old")
    monkeypatch.setattr(os, "fsync", lambda _: synced.append(path.read_text()))
    with pytest.raises(KeyboardInterrupt), written_whole(path) as draft:
        draft.write_text("ha")
        raise KeyboardInterrupt
    assert path.read_text() == "old" and list(tmp_path.iterdir()) == [path]
    with written_whole(path) as draft:
        draft.write_text("new")
    assert synced == ["old", "new"]  # the draft before the rename, and the folder after it
    assert path.stat().st_mode & 0o077 == 0 and list(tmp_path.iterdir()) == [path]
