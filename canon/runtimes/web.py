"""npm's onnxruntime-web, on WebGPU and then WebAssembly, in a headless Chromium.

No server is started, and the browser reaches no host: Playwright answers its requests from local files.
"""

from __future__ import annotations

import base64
import functools
import os
import shutil
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from canon.errors import RunError
from canon.ir.dtypes import Array
from canon.metadata import CHARACTERS_READ_KEY
from canon.runtimes.base import Runtime

_BROWSERS = ("chromium", "chromium-browser", "google-chrome", "chrome", "msedge")
# What `import * as ort from "onnxruntime-web"` gives a browser.
_DEFAULT_BUNDLE = "ort.bundle.min.mjs"
_ORIGIN = "https://canon.invalid/"
_PAGE = '<input type="file" id="model"><input type="file" id="binaries" multiple>'
# WebAssembly gets threads only on a page with these.
_HEADERS = {"Cross-Origin-Opener-Policy": "same-origin", "Cross-Origin-Embedder-Policy": "require-corp"}
_OFFLINE = ("--host-resolver-rules=MAP * ~NOTFOUND", "--no-proxy-server", "--disable-quic")
# Where there is no GPU, this lets SwiftShader emulate one.
_WEBGPU = "--enable-unsafe-webgpu"


def find_browser() -> str | None:
    named = os.environ.get("CANON_CHROMIUM")
    return next(filter(None, map(shutil.which, [named] if named else _BROWSERS)), None)


def find_package() -> Path | None:
    """Look where Node.js would, and in the Python environment."""
    folders = [folder / "node_modules" for folder in (Path.cwd(), *Path.cwd().parents, Path(sys.prefix))]
    folders += map(Path, filter(None, os.environ.get("NODE_PATH", "").split(os.pathsep)))
    candidates = (folder / "onnxruntime-web" / "dist" for folder in folders)
    return next((dist for dist in candidates if (dist / _DEFAULT_BUNDLE).is_file()), None)


class Browser(Runtime):
    name, module, requirement, tested_on = "onnxruntime-web", "playwright", "playwright", "1.31"
    bundle = _DEFAULT_BUNDLE
    is_simulator = True

    @classmethod
    def is_installed(cls) -> bool:
        return not cls._missing()

    @classmethod
    def how_to_install(cls) -> str:
        return "; ".join(cls._missing())

    @classmethod
    def _missing(cls) -> list[str]:
        steps = {
            super().how_to_install(): super().is_installed(),
            "npm install onnxruntime-web, in this folder or one above it": find_package(),
            "install Chromium or Chrome, and put it on PATH or name it in CANON_CHROMIUM": find_browser(),
        }
        return [step for step, is_done in steps.items() if not is_done]

    def load(self, path: Path) -> None:
        self._path = path
        _tab().load(self, path)

    def run(self, feeds: Mapping[str, Array]) -> list[Array]:
        return [_decoded(**result) for result in self._call("run", feeds)]

    def time(self, feeds: Mapping[str, Array]) -> float:
        """The browser's processes do the work, so the page's own clock has to tell."""
        return float(self._call("time", feeds))

    def _call(self, function: str, feeds: Mapping[str, Array]) -> Any:
        if _tab().owner is not self:
            self.load(self._path)
        return _tab().call(function, [_encoded(port.name, feeds[port.name]) for port in self.interface.inputs])


class _Tab:
    """It takes seconds to start, so one serves every file in turn."""

    def __init__(self) -> None:
        from playwright.sync_api import sync_playwright

        package = find_package()
        assert package is not None
        self._files = {file.name: file for file in package.glob("*.mjs")} | {
            "web.js": Path(__file__).with_suffix(".js")
        }
        self._binaries = list(package.glob("*.wasm"))
        is_root = hasattr(os, "geteuid") and os.geteuid() == 0  # Chromium's sandbox refuses root.
        chromium = sync_playwright().start().chromium
        flags = [*_OFFLINE, _WEBGPU]
        browser = chromium.launch(executable_path=find_browser(), args=flags, chromium_sandbox=not is_root)
        context = browser.new_context()
        context.route("**/*", self._answer)
        self._page = context.new_page()
        self._page.goto(_ORIGIN, timeout=0)
        self.owner: Browser | None = None

    def _answer(self, route: Any) -> None:
        name = route.request.url.removeprefix(_ORIGIN)
        if not name:
            route.fulfill(body=_PAGE, content_type="text/html", headers=_HEADERS)
        elif name in self._files:
            route.fulfill(body=self._files[name].read_bytes(), content_type="text/javascript", headers=_HEADERS)
        else:
            route.abort()

    def load(self, owner: Browser, path: Path) -> None:
        self.owner = None
        self._page.set_input_files("#binaries", self._binaries, timeout=0)
        self._page.set_input_files("#model", path, timeout=0)
        # The manual loads an OCR pipeline on wasm alone.
        providers = ["wasm"] if CHARACTERS_READ_KEY in owner.interface.metadata else ["webgpu", "wasm"]
        self.call("load", {"bundle": owner.bundle, "threads": owner.threads() or 0, "providers": providers})
        self.owner = owner

    def call(self, function: str, argument: Any) -> Any:
        from playwright.sync_api import Error

        try:
            answer = self._page.evaluate("async (x) => (await import('./web.js')).call(...x)", [function, argument])
        except Error as error:
            # A crash may leave WebAssembly's memory in any state.
            self.owner = None
            self._page.reload(timeout=0)
            raise RunError(error.message.removeprefix("Page.evaluate: ").partition("\n    at ")[0]) from None
        if "failure" in answer:
            raise RunError(answer["failure"])
        return answer["result"]


_tab = functools.cache(_Tab)


def _encoded(name: str, array: Array) -> dict[str, Any]:
    data = base64.b64encode(array.tobytes()).decode()
    return {"name": name, "type": array.dtype.name, "dims": list(array.shape), "data": data}


def _decoded(type: str, dims: list[int], data: str) -> Array:
    return np.frombuffer(base64.b64decode(data), type).reshape(dims).copy()
