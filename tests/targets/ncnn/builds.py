"""The builds of ncnn that tools/ncnn_builds.py has put in the folder $NCNN_BUILDS. A sweep runs on one of them with

NCNN_BUILD=arm python -m tests.sweep ncnn --runtime tests.targets.ncnn.builds:OnBuild
"""

import atexit
import functools
import json
import os
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from canon.errors import RunError
from canon.formats.ncnn.reading import find_weights, read_ports
from canon.runtimes.ncnn import Ncnn

_FOLDER = os.environ.get("NCNN_BUILDS")
BUILDS = sorted(python.parent.name for python in Path(_FOLDER).glob("*/python")) if _FOLDER else []


class App:
    """app.py, on one build. It starts again after a file is rejected, on which older releases crash sooner or later."""

    def __init__(self, build):
        self._command = [Path(_FOLDER, build, "python"), Path(__file__).with_name("app.py")]
        self._process = None
        atexit.register(self.close)

    def close(self):
        if self._process is not None:
            self._process.communicate()
            self._process = None

    def ask(self, **request):
        if self._process is None:
            self._process = subprocess.Popen(self._command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        print(json.dumps(request), file=self._process.stdin, flush=True)
        status = self._process.stdout.readline().strip()
        if not status or (status != "0" and "param" in request):
            self.close()
        if status != "0":
            raise RunError(f"ncnn gave the status {status}" if status else "ncnn crashed")


_app_on = functools.cache(App)


class OnBuild(Ncnn):
    """The adapter, on another build. That holds one file at a time."""

    build = None

    def __init__(self, path, interface=None, *, build=None):
        self._app = _app_on(build or self.build or os.environ["NCNN_BUILD"])
        super().__init__(path, interface)

    def load(self, path):
        self._ports = read_ports(path)
        self._app.ask(param=str(path), weights=str(find_weights(path)))

    def extract(self, blobs):
        with tempfile.TemporaryDirectory() as scratch:
            np.savez(file := Path(scratch, "blobs.npz"), **blobs)
            self._app.ask(blobs=str(file), outputs=list(self._ports.outputs))
            with np.load(file) as results:
                return list(results.values())


class OnOneBuild(OnBuild):
    """For a witness that needs a certain build, and is skipped without it."""

    @classmethod
    def is_installed(cls):
        return cls.build in BUILDS

    @classmethod
    def how_to_install(cls):
        return f"$NCNN_BUILDS has no build {cls.build}: see tools/ncnn_builds.py"


class OnArm(OnOneBuild):
    build = "arm"


class On20241226(OnOneBuild):
    build = "20241226"


class On20250916(OnOneBuild):
    build = "20250916"


class On20260114(OnOneBuild):
    build = "20260114"


class On20260526(OnOneBuild):
    build = "20260526"
