"""ONNX's recurrent layers."""

import numpy as np
import pytest

from tests.handlers.onnx.layers import check
from tests.handlers.onnx.single_ops import floats

GATES = {"LSTM": 4, "GRU": 3, "RNN": 1}


def weights(op, directions=1):
    rows = 3 * GATES[op]
    shapes = {"w": (rows, 5), "r": (rows, 3), "bias": (2 * rows,), "peepholes": (9,)}
    return {name: floats(directions, *shape, seed=len(name)) / 4 for name, shape in shapes.items()}


@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize(
    ("op", "attributes", "more", "is_whole"),
    [
        ("LSTM", "", "", True),
        ("LSTM", "", ", h, peepholes", False),
        ("LSTM", "input_forget = 1, clip = 0.5,", "", False),
        ("GRU", "linear_before_reset = 1,", "", True),
        ("GRU", "", "", False),
        ("RNN", "", "", True),
    ],
)
def test_cells(op, attributes, more, is_whole, direction):
    directions, results = 1 + (direction == "bidirectional"), "y, y_h, y_c" if op == "LSTM" else "y, y_h"
    body = (
        f'{results} = {op}<{attributes} hidden_size = 3, direction = "{direction}">(x, w, r, bias, lengths, h {more})'
    )
    feeds = {"x": floats(4, 2, 5), "lengths": np.int32([4, 2]), "h": floats(directions, 2, 3)}
    becomes = ["Recurrent"] if is_whole and op != "LSTM" and direction != "reverse" else None
    check(body, 7, dynamic=(0,), weights=weights(op, directions), becomes=becomes, **feeds)


def test_an_lstm_without_bias_or_states_stays_whole():
    body = "y = LSTM<hidden_size = 3>(x, w, r)"
    check(body, 14, dynamic=(0, 1), weights=weights("LSTM"), becomes=["Recurrent"], x=floats(4, 2, 5))


def test_activations_take_their_numbers_in_turn():
    names = '["HardSigmoid", "Softsign", "LeakyRelu"]'
    attributes = f"hidden_size = 3, activations = {names}, activation_alpha = [0.3, 0.1], activation_beta = [0.4]"
    check(f"y = LSTM<{attributes}>(x, w, r, bias)", 14, dynamic=(0, 1), weights=weights("LSTM"), x=floats(4, 2, 5))


@pytest.mark.parametrize("op", GATES)
def test_batch_first(op):
    body = f"y, y_h = {op}<hidden_size = 3, layout = 1>(x, w, r, bias)"
    check(body, 14, dynamic=(0, 1), weights=weights(op), by_reference=True, x=floats(2, 4, 5))
