import io
import re
import sys
import threading

import pytest

from canon.cli import progress
from canon.cli.terminal import say
from tests.pictures.test_commands import MODEL, SEVEN, command


class Stream(io.StringIO):
    def __init__(self, is_terminal):
        super().__init__()
        self.isatty, self._written = lambda: is_terminal, threading.Condition()

    def write(self, text):
        with self._written:
            self._written.notify_all()
            return super().write(text)

    def wait_for(self, text):
        with self._written:
            assert self._written.wait_for(lambda: text in self.getvalue(), 60)


def stderr(monkeypatch, *, is_terminal, pause=0.01):
    monkeypatch.setattr(sys, "stderr", Stream(is_terminal))
    monkeypatch.setattr(progress, "_FIRST_PAUSE", pause)
    monkeypatch.setattr(progress, "_BEFORE_THE_BAR", pause)
    return sys.stderr


def test_a_log_gets_plain_lines_while_one_step_lasts(monkeypatch):
    log = stderr(monkeypatch, is_terminal=False)
    with progress.showing_progress("converting") as tell:
        tell("writing\na\x1b", 0.5)
        log.wait_for("50%")
    assert re.fullmatch(r"converting, \d+ s, 50%: writing\\na\\x1b", log.getvalue().splitlines()[-1])
    assert "\r" not in log.getvalue()


def test_a_terminal_gets_one_line_that_makes_way_for_others(monkeypatch):
    monkeypatch.setenv("COLUMNS", "60")
    screen, erased = stderr(monkeypatch, is_terminal=True), f"\r{' ' * 59}\r"
    with progress.showing_progress("running") as tell:
        tell("图" * 50, 0.5)
        screen.wait_for("[##########----------] running")
        say("a warning", err=True)
    assert f"{erased}a warning\n" in screen.getvalue()
    assert screen.getvalue().endswith((erased, "a warning\n"))
    assert max(len(line) + line.count("图") for line in screen.getvalue().split("\r")) == 59


@pytest.mark.parametrize("is_terminal", [True, False])
def test_quick_work_says_nothing(monkeypatch, is_terminal):
    stream = stderr(monkeypatch, is_terminal=is_terminal, pause=60)
    with progress.showing_progress("converting") as tell:
        tell("writing", 0.5)
    assert stream.getvalue() == ""


@pytest.mark.parametrize(
    ("arguments", "activity"),
    [
        (["convert", MODEL, "-o", "out.onnx"], "converting"),
        (["run", MODEL, "--input", f"image={SEVEN}"], "running"),
        (["inspect", MODEL], "inspecting"),
        (["bench", MODEL, "--target", "onnxruntime", "--precision", "float32"], "benchmarking"),
    ],
)
def test_each_command_tells_its_progress(tmp_path, monkeypatch, arguments, activity):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(progress.Progress, "_write_log", lambda self: say(self._line(), err=True))
    assert re.search(rf"^{activity}, \d+ s", command(*arguments), re.MULTILINE)
