"""One file in a benchmark. Whatever goes wrong with it ends up in its row, and the others go on."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from canon.answers import Agreement, AnyReader, Result, Runnable, agreement, paired, pooled
from canon.errors import CanonError, CompileError, RunError, RuntimeFailure
from canon.ir.dtypes import Array
from canon.ir.feeds import Feeds
from canon.ir.graph import Graph
from canon.metadata import TOKENIZER_KEY
from canon.options import Options
from canon.pictures.aiming import aim, find_roles, own_preprocessing
from canon.pictures.preprocessing import Preprocessing
from canon.tools.bench.results import Row
from canon.tools.converted import Converted


@contextmanager
def noting_failure(row: Row, path: Path) -> Iterator[None]:
    try:
        yield
    except CanonError as error:
        row.why_not = _in_one_line(error, path)


def _in_one_line(error: CanonError, path: Path) -> str:
    if isinstance(error, CompileError) and error.problems:
        return error.problems[0].in_one_line
    message = error.message.splitlines()[0].replace(str(path), "the file")
    # The hint of a runtime's own failure is always the same.
    has_telling_hint = error.hint and isinstance(error, RunError) and not isinstance(error, RuntimeFailure)
    return f"{message}; try: {error.hint}" if has_telling_hint else message


class Entrant:
    def __init__(self, row: Row, file: Converted) -> None:
        self.row, self.file = row, file
        self._agreements: list[Agreement] = []
        # A file that prepares its pictures itself is timed on the first one.
        self._picture: Feeds | None = None

    @property
    def has_failed(self) -> bool:
        return self.row.why_not is not None

    def runnable(self, model: Graph, options: Options) -> Runnable:
        """The model's steps are aimed at the file's sizes, if it has none of its own, or if the user names them."""
        file, metadata = self.file, dict(self.file.interface.metadata)
        steps, own = own_preprocessing(model.metadata), Preprocessing.stored_in(metadata)
        if steps and (own is None or own.refusal or (options.preprocess is not None and not own.embedded)):
            metadata |= aim(steps, file.input_types, find_roles(file.input_types)).as_metadata()
        if not metadata.get(TOKENIZER_KEY) and TOKENIZER_KEY in model.metadata:
            metadata[TOKENIZER_KEY] = model.metadata[TOKENIZER_KEY]
        return Runnable(file.input_types, file.output_names, metadata, lambda feeds: file.run(self._own(feeds)))

    def takes(self, feeds: Feeds) -> bool:
        """Tell whether the file's fixed sizes are those of these feeds."""
        own = self._own(feeds)
        ports = (port for port in self.file.interface.inputs if port.name in own)
        pairs = (pair for port in ports for pair in zip(port.shape or (), own[port.name].shape, strict=False))
        return all(size in (None, given) for size, given in pairs)

    def judge(self, reader: AnyReader, want: Result, file: Runnable, timed: Feeds) -> None:
        """`file` is what `runnable` gave."""
        with noting_failure(self.row, self.file.path):
            steps = Preprocessing.stored_in(file.metadata)
            if self._picture is None and steps and steps.embedded and want.sample.picture is not None:
                self._picture = file.prepared(want.sample).pieces[0]
            # A file that does not take even the timed sizes is tried all the same, and so says why.
            if self.takes(file.prepared(want.sample).pieces[0]) or not self.takes(timed):
                self._agreements.append(agreement(reader, [want], file))

    def time(self, feeds: Mapping[str, Array]) -> float:
        if not self.has_failed:
            with noting_failure(self.row, self.file.path):
                return self.file.time(self._own(self._picture or feeds))
        return math.nan

    def conclude(self, seconds: float) -> None:
        if not self.has_failed:
            total = pooled(self._agreements)
            self.row.seconds, self.row.samples = seconds, len(self._agreements)
            self.row.agreement = total.value if total.weight else None

    def _own(self, feeds: Mapping[str, Array]) -> Feeds:
        """A file may lack an input that only its NMS read, or have had its inputs renamed."""
        return {theirs: feeds[ours] for theirs, ours in paired(list(self.file.input_types), list(feeds)).items()}
