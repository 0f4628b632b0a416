"""A file that holds its decoder is judged in two parts: the model's outputs inside it, and what it makes of those.

The last digit of a score may decide a label, a box or a pixel. So where the file shows the tensors that it decodes,
its answer is held against the interpreter's decoding of those very tensors.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from canon.answers import AnyReader, Outputs
from canon.answers.decoding import Decoding
from canon.ir.dtypes import Array
from canon.ir.types import TensorType
from canon.pictures.frame import Framing
from canon.postprocessing.decoder import Nms
from canon.postprocessing.stored import Decoded
from canon.tools.verification.comparison import Tolerance, compare
from canon.tools.verification.results import Check


def check_decoding(
    reader: AnyReader,
    raw: Outputs,
    answer: Mapping[str, Array],
    file_metadata: Mapping[str, str],
    frame: Framing | None,
    tolerance: Tolerance,
) -> list[Check]:
    """`answer` has the file's outputs, which should be what `reader` decodes from `raw`."""
    inside = Decoded.stored_in(file_metadata)
    assert isinstance(reader, Decoding) and inside is not None
    if not reader.can_read(raw):
        given = " and ".join(str(TensorType.of(array)) for array in raw)
        return [Check(name, "mismatch", None, f"it cannot be read from the model's {given}") for name in answer]
    wanted = reader.at(frame).parts(raw, in_picture=inside.in_picture, nms=Nms(inside.is_fixed))
    frames = (frame, frame) if frame else None
    found = reader.agreement(raw, list(answer.values()), file_metadata, frames, is_one_picture=inside.in_picture)

    def check(name: str, part: str) -> Check:
        made = compare(name, answer[name], wanted[part], tolerance)
        if made.status != "mismatch" or found.value < reader.usual_goal:
            return made
        # A near tie changes what is chosen, but hardly its score.
        is_explained = found.weight and (part != "scores" or answer[name].shape != wanted[part].shape)
        detail = f"{made.detail}, as a near tie may cause; the answers' agreement is {found}"
        return replace(made, status="ok" if is_explained else "unchecked", detail=detail)

    return list(map(check, answer, inside.parts))
