"""onnxruntime under the conditions that some of its bugs need."""

import os
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from canon.errors import RunError
from canon.runtimes.onnxruntime import OnnxRuntime, import_onnxruntime

_SCRIPT = """
import sys
import numpy as np
import onnxruntime

model, feeds, results = sys.argv[1:]
session = onnxruntime.InferenceSession(model)
np.savez(results, *session.run(None, dict(np.load(feeds))))
"""


class Oldest(OnnxRuntime):
    """1.23, the last release for Python 3.10, from the Python that $OLDEST_ORT_PYTHON names."""

    @classmethod
    def is_installed(cls):
        return "OLDEST_ORT_PYTHON" in os.environ

    @classmethod
    def how_to_install(cls):
        return "set OLDEST_ORT_PYTHON to a Python that has onnxruntime==1.23.*"

    def load(self, path):
        self._path = path

    def run(self, feeds):
        with tempfile.TemporaryDirectory() as scratch:
            given, results = Path(scratch, "feeds.npz"), Path(scratch, "results.npz")
            np.savez(given, **{port.name: feeds[port.name] for port in self.interface.inputs})
            command = [os.environ["OLDEST_ORT_PYTHON"], "-I", "-c", _SCRIPT, self._path, given, results]
            quiet = os.environ | {"ORT_DISABLE_TELEMETRY": "1"}
            done = subprocess.run(command, capture_output=True, text=True, check=False, env=quiet)
            if done.returncode:
                raise RunError(f"it ended with status {done.returncode}: {done.stderr[-300:]}")
            with np.load(results) as arrays:
                return list(arrays.values())


class OnFourThreads(OnnxRuntime):
    def load(self, path):
        onnxruntime = import_onnxruntime()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 4
        self._session = onnxruntime.InferenceSession(path, options)
