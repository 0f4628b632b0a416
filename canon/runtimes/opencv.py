"""The `dnn` module of OpenCV 4."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from canon.formats.base import Port
from canon.ir.dtypes import FLOAT32, Array
from canon.runtimes.base import Runtime


class OpenCv(Runtime):
    """Its tensors are all float32, and have at least two axes."""

    name, module, requirement, tested_on = "OpenCV", "cv2", '"opencv-python-headless<5"', "4.14"
    precision = "float32"

    def load(self, path: Path) -> None:
        import cv2

        if threads := self.threads():
            cv2.setNumThreads(threads)
        self._net = cv2.dnn.readNetFromONNX(str(path))

    def run(self, feeds: Mapping[str, Array]) -> list[Array]:
        for port in self.interface.inputs:
            self._net.setInput(np.atleast_1d(feeds[port.name]).astype(FLOAT32), port.name)
        results = self._net.forward([port.name for port in self.interface.outputs])
        return list(map(_as_declared, results, self.interface.outputs))


def _as_declared(result: Array, port: Port) -> Array:
    if port.shape is not None and len(port.shape) < 2:
        result = result.reshape([-1] * len(port.shape))
    return np.array(result, port.dtype)
