"""tflite-runtime 2.14, its last release, and so the one that boards such as the Raspberry Pi have.

It needs NumPy 1, so it has a Python of its own, which $TFLITE_PYTHON names.
"""

import os
import subprocess
import tempfile
import weakref
from pathlib import Path

import numpy as np

from canon.errors import RunError
from canon.runtimes.litert import LiteRt

# For each line that it reads, one interpreter runs on the feeds, and prints how many parts XNNPACK has.
_SCRIPT = """
import sys
import numpy as np
from tflite_runtime.interpreter import Interpreter

model, feeds, results = sys.argv[1:]
interpreter = Interpreter(model)
for _ in sys.stdin:
    given = list(zip(interpreter.get_input_details(), np.load(feeds).values()))
    for port, array in given:
        interpreter.resize_tensor_input(port["index"], array.shape, strict=True)
    interpreter.allocate_tensors()
    for port, array in given:
        interpreter.set_tensor(port["index"], array)
    interpreter.invoke()
    np.savez(results, *(interpreter.get_tensor(port["index"]) for port in interpreter.get_output_details()))
    print(sum(op["op_name"] == "DELEGATE" for op in interpreter._get_ops_details()), flush=True)
"""


class TfLite(LiteRt):
    name = "tflite-runtime"
    # In the last run.
    xnnpack_parts = 0

    @classmethod
    def is_installed(cls):
        return "TFLITE_PYTHON" in os.environ

    @classmethod
    def how_to_install(cls):
        return "set TFLITE_PYTHON to a Python that has tflite-runtime==2.14.0 and numpy<2"

    def load(self, path):
        self._path, self._child = path, None

    def run(self, feeds):
        if self._child is None or self._child.has_ended():
            self._child = _Child(self._path)
        self.xnnpack_parts, results = self._child.run([feeds[port.name] for port in self.interface.inputs])
        return results


class _Child:
    def __init__(self, model):
        folder = tempfile.TemporaryDirectory()
        self._feeds, self._results, self._log = (Path(folder.name, name) for name in ("in.npz", "out.npz", "log"))
        command = [os.environ["TFLITE_PYTHON"], "-I", "-c", _SCRIPT, model, self._feeds, self._results]
        with self._log.open("wb") as log:
            self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log)
        weakref.finalize(self, _end, self._process, folder)

    def has_ended(self):
        return self._process.poll() is not None

    def run(self, arrays):
        np.savez(self._feeds, *arrays)
        os.write(self._process.stdin.fileno(), b"\n")
        if not (answer := self._process.stdout.readline()):
            status = self._process.wait()
            raise RunError(f"it ended with status {status}: {self._log.read_text(encoding='utf-8')[-300:]}")
        with np.load(self._results) as results:
            return int(answer), list(results.values())


def _end(process, folder):
    process.kill()
    process.communicate()
    folder.cleanup()
