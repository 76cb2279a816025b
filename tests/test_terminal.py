import threading

from multiop import terminal


def test_a_log_shows_progress_while_the_work_reports_nothing(monkeypatch):
    lines, has_printed = [], threading.Event()
    monkeypatch.setattr(terminal, "say", lambda line: (lines.append(line), has_printed.set()))
    monkeypatch.setattr(terminal, "SECONDS_TO_FIRST_LOG_LINE", 0.01)
    with terminal.progress("Training", shown=True):
        assert has_printed.wait(30)
    assert lines[0] == "Training"
