import io
import re
import sys
from types import SimpleNamespace

import pytest
from numpy.testing import assert_array_equal

import deepbelief as db
from deepbelief.utils import progress
from tests.helpers import make_binary_clusters

X, Y = make_binary_clusters()
HIDE_CURSOR = "\x1b[?25l"
SHOW_CURSOR = "\x1b[?25h"
BAR_CHARACTER = "━"


@pytest.fixture
def replace_stderr(monkeypatch):
    """Return a function that replaces standard error with a buffer, and returns the buffer."""
    for name in ("FORCE_COLOR", "NO_COLOR", "TTY_COMPATIBLE", "TTY_INTERACTIVE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "120")
    monkeypatch.delitem(sys.modules, "ipykernel", raising=False)

    def install_buffer(*, is_terminal):
        stream = io.StringIO()
        stream.isatty = lambda: is_terminal
        monkeypatch.setattr(sys, "stderr", stream)
        return stream

    return install_buffer


@pytest.fixture
def clock(monkeypatch):
    """Replace the clock of the progress display with one that reads `clock.seconds`."""
    clock = SimpleNamespace(seconds=0.0)
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=lambda: clock.seconds))
    return clock


@pytest.fixture
def no_display_delay(monkeypatch):
    monkeypatch.setattr(progress, "_DISPLAY_DELAY_SECONDS", 0.0)


def fit_rbm(**params):
    return db.RBM(8, n_epochs=5, random_state=0, **params).fit(X)


@pytest.mark.usefixtures("no_display_delay")
@pytest.mark.parametrize(("is_terminal", "params"), [(False, {}), (True, {"verbose": False})])
def test_fit_is_silent_by_default_in_log_and_when_disabled(
    replace_stderr, capsys, is_terminal, params
):
    stderr = replace_stderr(is_terminal=is_terminal)
    fit_rbm(**params)
    assert stderr.getvalue() == ""
    assert capsys.readouterr().out == ""


@pytest.mark.usefixtures("no_display_delay")
def test_terminal_shows_bar_by_default(replace_stderr, capsys):
    stderr = replace_stderr(is_terminal=True)
    rbm = fit_rbm()
    output = stderr.getvalue()
    assert BAR_CHARACTER in output
    assert "epoch 5/5" in output
    assert output.rindex(SHOW_CURSOR) > output.rindex(HIDE_CURSOR)
    assert capsys.readouterr().out == ""
    assert_array_equal(rbm.weights_, fit_rbm(verbose=False).weights_)


@pytest.mark.usefixtures("clock")
def test_verbose_log_has_final_line_for_each_stage(replace_stderr, capsys):
    stderr = replace_stderr(is_terminal=False)
    params = {"pretrain_epochs": 2, "n_epochs": 5, "random_state": 0}
    model = db.DBNClassifier((8,), verbose=True, **params).fit(X, Y)
    assert re.fullmatch(
        r"RBM of layer 1: epoch 2/2, training \S+, took 0.0 s\n"
        r"fine-tuning: epoch 5/5, training \S+, took 0.0 s\n",
        stderr.getvalue(),
    )
    assert capsys.readouterr().out == ""
    silent_model = db.DBNClassifier((8,), **params).fit(X, Y)
    assert_array_equal(model.predict_proba(X), silent_model.predict_proba(X))


def test_log_lines_are_rate_limited(replace_stderr, clock):
    stderr = replace_stderr(is_terminal=False)
    with progress.report_progress("Task", True) as report_status:
        for step in range(1, 13):
            clock.seconds = step
            report_status(step / 12, f"step {step}")
    statuses = [line.partition(",")[0] for line in stderr.getvalue().splitlines()]
    assert statuses == ["Task: step 5", "Task: step 10", "Task: step 12"]


def test_terminal_omits_task_shorter_than_display_delay(replace_stderr, clock):
    stderr = replace_stderr(is_terminal=True)
    with progress.report_progress("Task", "auto") as report_status:
        clock.seconds = 0.1
        report_status(1, "done")
    assert stderr.getvalue() == ""


@pytest.mark.usefixtures("no_display_delay")
def test_exception_restores_cursor_and_stderr(replace_stderr):
    stderr = replace_stderr(is_terminal=True)
    with pytest.raises(db.DivergenceError):
        fit_rbm(learning_rate=1e5, batch_size=4)
    assert stderr.getvalue().rindex(SHOW_CURSOR) > stderr.getvalue().rindex(HIDE_CURSOR)
    assert sys.stderr is stderr
