"""One self-contained web page that shows a model's own graph beside what it became."""

from __future__ import annotations

import json
import re
import zlib
from importlib.resources import files
from pathlib import Path

from canon.files.atomic_write import drafting
from canon.tools.viewer.content import Page, describe

# They become one script, so each may use what the others define.
_SCRIPTS = (
    *("elements", "model", "search", "cuts", "rows", "layout", "drawing", "minimap"),
    *("pane", "details", "view", "keys", "start"),
)


def write_page(path: Path, page: Page) -> None:
    with drafting(path, page.frontend.provenance.paths) as draft:
        # With no "<" in it, no name from the model can end the script element that holds it.
        data = json.dumps(describe(page), separators=(",", ":")).replace("<", "\\u003c")
        parts = {
            "style": _asset("page.css"),
            "script": "\n".join(_asset(f"scripts/{name}.js") for name in _SCRIPTS),
            "data": data,
            "stamp": str(zlib.crc32(data.encode())),
        }
        draft.file.write(re.sub(r"/\*(\w+)\*/", lambda found: parts[found[1]], _asset("page.html")).encode())


def _asset(name: str) -> str:
    return files(__name__).joinpath(name).read_text(encoding="utf-8")
