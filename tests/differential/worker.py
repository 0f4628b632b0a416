"""Call a function in another process, so that an abort or a hang costs one call and not the whole run."""

import multiprocessing
import os
import sys

SECONDS_A_CALL = 60
# A kernel that writes out of bounds may spoil later calls, so no process lives long.
CALLS_A_PROCESS = 40


class WorkerDied(Exception):
    pass


def _serve(function, pipe, parents_end):
    sink = os.open(os.devnull, os.O_WRONLY)
    os.dup2(sink, 1)
    os.dup2(sink, 2)
    parents_end.close()  # or the end of the parent would never show as the end of the pipe
    while True:
        pipe.send(function(*pipe.recv()))


class Worker:
    def __init__(self, function):
        self._function = function
        self._process = None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._stop()

    def __call__(self, *arguments):
        if self._process is None or self._calls == CALLS_A_PROCESS:
            self._start()
        self._calls += 1
        try:
            self._pipe.send(arguments)
            if self._pipe.poll(SECONDS_A_CALL):
                return self._pipe.recv()
            reason = f"no answer in {SECONDS_A_CALL} s"
        except (EOFError, OSError):
            reason = "the process died"
        self._stop()
        raise WorkerDied(reason)

    def _start(self):
        self._stop()
        # A fork starts with the imports done.
        context = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(self._function, theirs, self._pipe), daemon=True)
        self._process.start()
        self._calls = 0
        theirs.close()

    def _stop(self):
        if self._process is not None:
            self._process.kill()
            self._process.join()
            self._pipe.close()
            self._process = None
