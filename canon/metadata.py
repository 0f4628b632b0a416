"""What goes into the exported file's metadata."""

from __future__ import annotations

from canon.importers.source import Source
from canon.options import Options


def collect_metadata(source: Source, options: Options) -> dict[str, str]:
    return dict(options.metadata)
