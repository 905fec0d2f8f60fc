"""What code may do to files while it is imported for its classes."""

import pytest

from dtype_lint.runtime.guarding import WouldChangeFiles, files_unchanged


def test_a_marker_may_be_made_but_nothing_written(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    marker = tmp_path / "started"
    with files_unchanged():
        marker.touch()
        for path in (marker, tmp_path / "new"):
            with pytest.raises(WouldChangeFiles):
                path.write_text("lost")
    assert [(each.name, each.read_text()) for each in tmp_path.iterdir()] == [("started", "")]
