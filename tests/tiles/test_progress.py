import re
import sys

import pytest

from tests.tiles.examples import Letters, words


def percentages(text):
    return [int(found) for found in re.findall(r"(\d+)%", text)]


def test_a_forced_bar_goes_to_standard_error_and_moves_within_one_block(capsys):
    Letters(1, pause=0.8).gram(["ab"], ["ba"], progress=True)
    out, err = capsys.readouterr()
    shown = percentages(err)
    assert out == "" and "left" in err and shown[-1] == 100 and any(0 < share < 100 for share in shown)


@pytest.mark.parametrize(
    ("option", "terminal", "patience", "shown"),
    [(None, True, 0, True), (None, True, 1000, False), (None, False, 0, False), (False, True, 0, False)],
)
def test_an_unasked_bar_needs_a_terminal_and_a_long_job(option, terminal, patience, shown, capsys, monkeypatch, seams):
    seams.set(PATIENCE=patience)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: terminal)
    monkeypatch.delitem(sys.modules, "ipykernel", raising=False)
    Letters(1, pause=0.2).nearest(["ab"], ["ba"], k=1, progress=option)
    assert bool(capsys.readouterr().err) == shown


def test_a_resumed_job_starts_where_it_stopped(tmp_path, capsys):
    X, path = words(64), tmp_path / "K.zarr"
    Letters().gram(X, out=path)
    (path / "c/3/3").unlink()
    Letters().gram(X, out=path, progress=True)
    assert min(percentages(capsys.readouterr().err)) >= 90
