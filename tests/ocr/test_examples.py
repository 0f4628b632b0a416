"""The example's web page in Chromium, and the manual's lines for Node.js."""

import re
import shutil
import subprocess

import pytest

import canon
from canon.runtimes.web import Browser, find_browser, find_package
from tests.ocr.pages import EXAMPLE, LINES, PAGE, PIPELINE
from tests.support.cases import ROOT

ORIGIN = "https://example.invalid/"
DROP = """(bytes) => {
  const dataTransfer = new DataTransfer();
  dataTransfer.items.add(new File([new Uint8Array(bytes)], "page.png"));
  document.body.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true }));
}"""


@pytest.mark.skipif(not Browser.is_installed(), reason="it needs Chromium, Playwright and onnxruntime-web")
def test_the_web_page_reads_a_dropped_picture(tmp_path):
    from playwright.sync_api import expect, sync_playwright

    files = {"": EXAMPLE / "index.html", "ocr.onnx": canon.convert(PIPELINE, f"{tmp_path}/", target="web").output}
    files |= {f"node_modules/onnxruntime-web/dist/{path.name}": path for path in find_package().iterdir()}
    with sync_playwright() as playwright:
        tab = playwright.chromium.launch(executable_path=find_browser()).new_page()
        tab.route("**/*", lambda route: route.fulfill(path=files[route.request.url.removeprefix(ORIGIN)]))
        tab.goto(ORIGIN)
        tab.evaluate(DROP, list(b"not a picture"))
        expect(tab.get_by_role("status")).to_contain_text("That failed", timeout=120_000)
        tab.evaluate(DROP, list(PAGE.read_bytes()))
        expect(tab.get_by_role("listitem")).to_have_text(LINES, timeout=120_000)


def test_the_manuals_lines_for_node_read_the_page(tmp_path):
    modules = find_package() and find_package().parents[1]
    if not (modules and (modules / "onnxruntime-node").is_dir() and (modules / "sharp").is_dir()):
        pytest.skip("npm install onnxruntime-web onnxruntime-node sharp")
    (script,) = re.findall(r"```js\n(.*?)```", (ROOT / "docs" / "ocr.md").read_text("utf-8"), re.DOTALL)
    (tmp_path / "read.mjs").write_text(script, encoding="utf-8")
    (tmp_path / "node_modules").symlink_to(modules)
    shutil.copytree(EXAMPLE, tmp_path / "examples" / "ocr")
    canon.convert(PIPELINE, tmp_path / "ocr.onnx")
    printed = subprocess.run(["node", "read.mjs"], cwd=tmp_path, capture_output=True, encoding="utf-8", check=True)
    assert printed.stdout.splitlines() == LINES
