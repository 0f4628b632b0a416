"""tflite-runtime 2.14, its last release, and so the one that boards such as the Raspberry Pi have.

It needs NumPy 1, so it has a Python of its own, which $TFLITE_PYTHON names.
"""

import os
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from canon.errors import RunError
from canon.runtimes.litert import LiteRt

_SCRIPT = """
import sys
import numpy as np
from tflite_runtime.interpreter import Interpreter

model, feeds, results = sys.argv[1:]
interpreter = Interpreter(model)
interpreter.allocate_tensors()
for port, array in zip(interpreter.get_input_details(), np.load(feeds).values()):
    interpreter.set_tensor(port["index"], array)
interpreter.invoke()
np.savez(results, *(interpreter.get_tensor(port["index"]) for port in interpreter.get_output_details()))
"""


class TfLite(LiteRt):
    name = "tflite-runtime"

    @classmethod
    def is_installed(cls):
        return "TFLITE_PYTHON" in os.environ

    @classmethod
    def how_to_install(cls):
        return "set TFLITE_PYTHON to a Python that has tflite-runtime==2.14.0 and numpy<2"

    def load(self, path):
        self._path = path

    def run(self, feeds):
        with tempfile.TemporaryDirectory() as scratch:
            given, results = Path(scratch, "feeds.npz"), Path(scratch, "results.npz")
            np.savez(given, *(feeds[port.name] for port in self.interface.inputs))
            command = [os.environ["TFLITE_PYTHON"], "-I", "-c", _SCRIPT, self._path, given, results]
            done = subprocess.run(command, capture_output=True, text=True, check=False)
            if done.returncode:
                raise RunError(f"it ended with status {done.returncode}: {done.stderr[-300:]}")
            with np.load(results) as arrays:
                return list(arrays.values())
