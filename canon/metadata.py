"""The keys of a graph's metadata, which its file keeps, and how the plain entries are read."""

from __future__ import annotations

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from canon.errors import RunError
from canon.ir.dtypes import INT32, INT64

TARGET_KEY = "canon.target"
CHIP_KEY = "rknn.chip"
# The rules of the toolkit's optimizer that must be off as it builds the file, one a line.
DISABLED_RULES_KEY = "rknn.disabled_rules"
# A `Preprocessing`; and the model's own steps, where fixed sizes have changed them.
PREPROCESSING_KEY = "canon.preprocessing"
OWN_STEPS_KEY = f"{PREPROCESSING_KEY}.own"
# A `Postprocessing`; and a `Decoded`, in a graph that holds its decoder.
POSTPROCESSING_KEY = "canon.postprocessing"
DECODED_KEY = f"{POSTPROCESSING_KEY}.embedded"
# The name of a decoder, where the user gives it.
ANSWER_KEY = "canon.answer"
# The list of an OCR pipeline's recogniser.
CHARACTERS_READ_KEY = "rec.character"
# Any mode of `--nms` but "exact".
NMS_KEY = "nms"
# The agreement that `--int8` made the file for.
GOAL_KEY = "canon.int8_agreement"
# A `Tokenizer`, for a model with an input of one of these names.
TOKENIZER_KEY = "canon.tokenizer"
TOKEN_INPUTS = ("input_ids", "src_ids", "input_word_ids")
# In JSON, the inputs and outputs that are int64 in the model and int32 in the file.
NARROWED_KEY = "canon.int32"
# In JSON, the inputs and outputs whose channels were moved last.
CHANNELS_LAST_KEY = "canon.channels_last"
# These tell how one file was made from its model, so they do not pass to what is made from that file.
OF_ONE_CONVERSION = (TARGET_KEY, CHIP_KEY, DISABLED_RULES_KEY, OWN_STEPS_KEY, GOAL_KEY, NARROWED_KEY, CHANNELS_LAST_KEY)


def stored_lines(metadata: Mapping[str, str], key: str) -> list[str]:
    return metadata[key].removesuffix("\n").split("\n") if metadata.get(key) else []


def stored_goal(metadata: Mapping[str, str]) -> float | None:
    with suppress(KeyError, ValueError):
        if 0 <= (goal := float(metadata[GOAL_KEY])) <= 1:
            return goal
    return None


def narrowed_names(metadata: Mapping[str, str]) -> list[str]:
    names: list[str] = json.loads(metadata.get(NARROWED_KEY, "[]"))
    return names


def narrowed_feeds(metadata: Mapping[str, str], feeds: Mapping[str, Any]) -> dict[str, Any]:
    """Give the model's own feeds as a narrowed graph takes them."""
    narrowed = dict(feeds)
    for name in narrowed_names(metadata):
        if isinstance(array := feeds.get(name), np.ndarray) and array.dtype == INT64:
            narrowed[name] = array.astype(INT32)
            if (narrowed[name] != array).any():
                raise RunError(f"the input {name!r} has values past int32, and this target has no int64")
    return narrowed
