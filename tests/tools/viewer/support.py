import numpy as np
import onnx
from click.testing import CliRunner

from canon.cli import main
from tests.support.cases import DIGITS
from tests.support.onnx_models import parse
from tests.support.programs import Pir

MODEL = DIGITS / "model"


def run(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def show(*arguments):
    return run("show", *arguments)


def lit(pane):
    return sorted(pane.locator(".box.lit .kind").all_text_contents())


def box(pane, name):
    return pane.locator(f".box:has(.kind:text-is('{name}'))").first


def details(page):
    return page.text_content("#details")


def section(page, heading):
    """The first row under a heading of the details."""
    return page.locator("#details h3", has_text=heading).locator("xpath=following-sibling::*[1]")


def rows(page, heading):
    """The first and the second column of each row under a heading of the details."""
    script = """(heading) => {
        const found = [];
        for (let row = heading.nextSibling; row?.tagName === "BUTTON"; row = row.nextSibling) found.push(row);
        return found.map((row) => [...row.children].map((cell) => cell.textContent));
    }"""
    return page.locator("#details h3", has_text=heading).evaluate(script)


def find(page, query):
    page.fill("#search", query)
    page.press("#search", "Enter")


def onnx_file(path, graph, **weights):
    onnx.save(parse(graph, **weights), path)
    return path


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def clipboard(page):
    return page.evaluate("navigator.clipboard.readText()")


def residual_stack(folder, layers, named=True):
    """Each layer is `x + tanh(relu(x @ a) @ b)`. Without names, only the weights tell of them, as in a legacy file."""
    model, rng = Pir(), np.random.default_rng(0)
    x = model.input("x", [1, 2])
    for layer in range(layers):
        scope = {"struct_name": f"/Stack/Layer{f'_{layer}' if layer else ''}/"} if named else {}
        y = x
        for number, activation in enumerate(["relu", "tanh"], 2 * layer):
            weight = model.weight(f"linear_{number}.w_0", rng.standard_normal((2, 2), np.float32))
            y = model.op(activation, model.op("matmul", y, weight, **scope), **scope)
        x = model.op("add", x, y, **scope)
    return model.output(x, "y").save(folder)
