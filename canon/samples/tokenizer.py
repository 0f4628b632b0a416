"""From a text to the feeds of a model. The tokenizer travels in the metadata of a graph, and of its file."""

from __future__ import annotations

import base64
import functools
import shlex
import zlib
from collections.abc import Mapping
from typing import Any, ClassVar, Literal

import numpy as np
from pydantic import NonNegativeInt, PositiveInt

from canon import limits
from canon.errors import ModelError, OptionError
from canon.ir.dtypes import Array
from canon.ir.feeds import Feeds, Inputs
from canon.ir.types import TensorType
from canon.metadata import TOKEN_INPUTS, TOKENIZER_KEY
from canon.pictures.records import Stored
from canon.samples.texts import Text

NAME_THE_TOKENIZER = "put its tokenizer.json or vocab.txt next to the model, or give it with --preprocess"

# By the names that Hugging Face, PaddleNLP, ERNIE and Google's BERT give the inputs.
_ROLES = {
    **dict.fromkeys(TOKEN_INPUTS, "ids"),
    **dict.fromkeys(["attention_mask", "input_mask", "att_mask"], "mask"),
    **dict.fromkeys(["token_type_ids", "segment_ids", "sent_ids", "input_type_ids"], "types"),
    **dict.fromkeys(["position_ids", "pos_ids"], "positions"),
}


class Tokenizer(Stored):
    key: ClassVar = TOKENIZER_KEY
    newest: ClassVar = 1

    version: Literal[1] = 1
    # A tokenizer.json that neither pads nor truncates, compressed by zlib, in Base64.
    definition: str = ""
    # The most tokens that the model takes, with the special ones.
    longest: PositiveInt | None = None
    pad_id: NonNegativeInt | None = None
    pad_side: Literal["right", "left"] = "right"
    first_position: NonNegativeInt = 0
    # The model's own name for each input that was renamed.
    own_names: dict[str, str] = {}  # noqa: RUF012
    # Why the model's files cannot be followed. That matters only once a text is given.
    refusal: str | None = None

    @classmethod
    def required_in(cls, metadata: Mapping[str, str]) -> Tokenizer:
        if not metadata.get(cls.key):
            raise OptionError("the tokenizer of this model is unknown, so it cannot take text", NAME_THE_TOKENIZER)
        return _checked(metadata[cls.key])

    def renamed(self, new_names: Mapping[str, str]) -> Tokenizer:
        own_names = {name: name for name in _ROLES if name not in self.own_names.values()} | self.own_names
        moved = {new_names.get(name, name): own for name, own in own_names.items()}
        return self.model_copy(update={"own_names": {name: own for name, own in moved.items() if name != own}})

    def roles(self, inputs: Inputs) -> dict[str, str]:
        """Give the role of each input that is made from text."""
        roles = {name: role for name in inputs if (role := _ROLES.get(self.own_names.get(name, name)))}
        if "ids" not in roles.values():
            message = f"the model takes no text: no input is named {' or '.join(TOKEN_INPUTS)}"
            raise OptionError(message, "give its arrays with --input NAME=FILE.npy")
        return roles

    def check_takes_text(self, name: str, inputs: Inputs) -> None:
        ids = next(name for name, role in self.roles(inputs).items() if role == "ids")
        if name not in ("", ids):
            raise OptionError(f"the model has no text input named {name!r}", "--input " + shlex.quote(f"{ids}=FILE"))

    def feeds(self, text: Text, inputs: Inputs) -> Feeds:
        roles = self.roles(inputs)
        for name in roles:
            _require_one_number_a_token(name, inputs[name])
        ids, types = _encode(self.definition, text)
        fixed = next((size for name in roles if isinstance(size := inputs[name].shape[1], int)), None)
        self._require_room(len(ids), fixed)
        positions = list(range(self.first_position, self.first_position + len(ids)))
        rows = {"ids": ids, "types": types, "mask": [1] * len(ids), "positions": positions}
        missing = 0 if fixed is None else fixed - len(ids)
        if missing and self.pad_id is None and "mask" not in roles.values():
            message = f"it has {len(ids)} tokens of {fixed}, and the model has neither a token nor a mask for padding"
            raise OptionError(message, "convert the model with a dynamic length")
        widths = (missing, 0) if self.pad_side == "left" else (0, missing)
        fills = {"ids": self.pad_id or 0}
        return {
            name: _as_input(np.pad(rows[role], widths, constant_values=fills.get(role, 0)), inputs[name])
            for name, role in roles.items()
        }

    def _require_room(self, count: int, fixed: int | None) -> None:
        if count == 0:
            raise OptionError("it has no tokens", "a text that is not empty")
        if self.longest is not None and count > self.longest:
            raise OptionError(
                f"it has {count} tokens, and the model takes {self.longest}", "split it into shorter texts"
            )
        if fixed is not None and count > fixed:
            hint = "split it into shorter texts, or convert with a greater length in --input-shape"
            raise OptionError(f"it has {count} tokens, and the input's length is fixed at {fixed}", hint)


def for_inputs_of(model: Mapping[str, str], file: Mapping[str, str]) -> dict[str, str]:
    """Give the entry of a file's tokenizer, for the names that its model's inputs have. Both are given as metadata."""
    own, theirs = (Tokenizer.stored_in(each) if each.get(Tokenizer.key) else None for each in (model, file))
    if theirs is None:
        return own.as_metadata() if own else {}
    return theirs.model_copy(update={"own_names": own.own_names if own else {}}).as_metadata()


def packed(definition: str) -> str:
    return base64.b64encode(zlib.compress(definition.encode())).decode()


@functools.lru_cache(maxsize=4)
def _checked(entry: str) -> Tokenizer:
    """Each sample asks again, and an entry may have megabytes."""
    found = Tokenizer.stored_in({Tokenizer.key: entry})
    assert found is not None
    if found.refusal is not None:
        raise OptionError(f"cannot tokenize text: {found.refusal}", NAME_THE_TOKENIZER)
    _encoder(found.definition)
    return found


@functools.lru_cache(maxsize=2)
def _encoder(definition: str) -> Any:
    try:
        import tokenizers
    except ImportError:
        raise OptionError(
            "text needs the library tokenizers, which is not installed", "pip install tokenizers"
        ) from None
    try:
        unpacked = zlib.decompressobj().decompress(base64.b64decode(definition), limits.MAX_TOKENIZER_BYTES)
        loaded = tokenizers.Tokenizer.from_str(unpacked.decode())
        # From version 1 on, only a compiled tokenizer encodes.
        return loaded.compile() if hasattr(loaded, "compile") else loaded
    except Exception as error:  # Before version 1, it raises nothing more exact.
        message = f"tokenizers {tokenizers.__version__} cannot load the model's tokenizer: {error!s:.200}"
        raise ModelError(message, "pip install --upgrade tokenizers, or get the model's files again") from None


def _encode(definition: str, text: Text) -> tuple[list[int], list[int]]:
    encoder = _encoder(definition)
    try:
        (encoding,) = encoder.encode_batch([text])
    except Exception as error:
        raise OptionError(f"the tokenizer fails on it: {error!s:.200}", "check that it is valid Unicode") from None
    return encoding.ids, encoding.type_ids


def _require_one_number_a_token(name: str, type_: TensorType) -> None:
    """ERNIE's static graphs have a last axis of 1."""
    if type_.rank != 2 and type_.shape[2:] != (1,):
        message = f"the input {name!r} is {type_}, where text gives [batch, tokens]"
        raise OptionError(message, "give the model's arrays with --input NAME=FILE.npy")


def _as_input(row: Array, wanted: TensorType) -> Array:
    """A batch of a fixed size is filled with copies."""
    batch = wanted.shape[0] if isinstance(wanted.shape[0], int) else 1
    return np.tile(row, (batch, 1)).reshape(batch, len(row), *[1] * (wanted.rank - 2)).astype(wanted.dtype)
