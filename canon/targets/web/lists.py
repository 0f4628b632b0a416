"""A session of onnxruntime-web does not show a model's metadata, so the lists of names also lie beside the file."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path

from canon.errors import ModelError
from canon.files.atomic_write import companion_of
from canon.formats.base import Progress
from canon.formats.onnx import streaming
from canon.formats.onnx.assembly import Assembly
from canon.formats.onnx.format import Onnx
from canon.metadata import stored_lines


class OnnxWithLists(Onnx):
    def save(self, program: Assembly, output: Path, inputs: frozenset[Path], progress: Progress | None) -> list[Path]:
        lists = _lists(output, {entry.key: entry.value for entry in program.model.metadata_props})
        program.scripts = lambda model: {path.name: content for path, content in lists.items()}
        return streaming.save(program, output, inputs, progress, older=self._own_lists(output))

    def _own_lists(self, model: Path) -> list[Path]:
        """Give those of an existing model. A list that it does not hold is somebody else's."""
        with suppress(ModelError, OSError):
            lists = _lists(model, dict(self.describe(model).metadata)) if model.is_file() else {}
            return [path for path, content in lists.items() if path.is_file() and path.read_bytes() == content]
        return []


def _lists(model: Path, metadata: dict[str, str]) -> dict[Path, bytes]:
    lists = {key: lines for key in ("character", "labels") if (lines := stored_lines(metadata, key))}
    return {
        companion_of(model, ".onnx", f".{key}.txt"): "\n".join([*lines, ""]).encode() for key, lines in lists.items()
    }
