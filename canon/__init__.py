"""Convert PaddlePaddle and ONNX models, without the framework that made them.

The names in `__all__`, and the modules that docs/api.md lists, are public. All else may change.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from canon.version import __version__ as __version__

if TYPE_CHECKING:
    from canon.builder import Builder as Builder
    from canon.bundles.bundle import open_bundle as open_bundle
    from canon.errors import (
        CanonError as CanonError,
        CanonWarning as CanonWarning,
        InvalidOp as InvalidOp,
        NoLowering as NoLowering,
        Unsupported as Unsupported,
    )
    from canon.files.atomic_write import drafting as drafting
    from canon.files.source import Source as Source
    from canon.formats.base import (
        Format as Format,
        Interface as Interface,
        Lowerings as Lowerings,
        Port as Port,
        Progress as Progress,
    )
    from canon.frontend.builder import FrontendBuilder as FrontendBuilder
    from canon.frontend.lowering import canonicalize as canonicalize
    from canon.frontend.parameters import Call as Call, PaddleDType as PaddleDType, Region as Region, Scalar as Scalar
    from canon.importers.loading import load as load
    from canon.ir.graph import Graph as Graph, Node as Node, Value as Value
    from canon.ir.sizes import Size as Size
    from canon.ir.types import TensorType as TensorType
    from canon.legalization.fit import Fit as Fit
    from canon.legalization.rules import Rules as Rules
    from canon.legalization.settings import Settings as Settings
    from canon.legalization.target import BaseTarget as BaseTarget, OnnxTarget as OnnxTarget
    from canon.ocr.model import Ocr as Ocr
    from canon.options import Options as Options
    from canon.patterns.driver import optimize as optimize
    from canon.patterns.rewriting import Declined as Declined
    from canon.pipeline.conversion import Report as Report, convert as convert, export as export
    from canon.primitives.base import Primitive as Primitive
    from canon.primitives.interpreter import run as run
    from canon.registry import (
        bridge as bridge,
        fixed as fixed,
        handler as handler,
        importer as importer,
        legacy as legacy,
        onnx as onnx,
        pir as pir,
        rewrite as rewrite,
        target as target,
    )
    from canon.runtimes.base import Runtime as Runtime
    from canon.targets.onnxruntime import Target as Target
    from canon.tools.inspection import Inspection as Inspection, inspect as inspect
    from canon.tools.prepare_text import prepare_text as prepare_text
    from canon.tools.running import prepare_picture as prepare_picture
    from canon.tools.verification import Verification as Verification, verify as verify

# Each name is imported on first use, so that `canon --help` loads neither numpy nor networkx.
_HOMES = {
    "builder": ("Builder",),
    "pipeline.conversion": ("Report", "convert", "export"),
    "errors": ("CanonError", "CanonWarning", "InvalidOp", "NoLowering", "Unsupported"),
    "frontend.builder": ("FrontendBuilder",),
    "frontend.parameters": ("Call", "PaddleDType", "Region", "Scalar"),
    "files.source": ("Source",),
    "primitives.interpreter": ("run",),
    "ir.graph": ("Graph", "Node", "Value"),
    "ir.sizes": ("Size",),
    "ir.types": ("TensorType",),
    "importers.loading": ("load",),
    "frontend.lowering": ("canonicalize",),
    "patterns.driver": ("optimize",),
    "primitives.base": ("Primitive",),
    "registry": ("bridge", "fixed", "handler", "importer", "legacy", "onnx", "pir", "rewrite", "target"),
    "patterns.rewriting": ("Declined",),
    "ocr.model": ("Ocr",),
    "options": ("Options",),
    "runtimes.base": ("Runtime",),
    "legalization.fit": ("Fit",),
    "formats.base": ("Format", "Interface", "Lowerings", "Port", "Progress"),
    "files.atomic_write": ("drafting",),
    "legalization.rules": ("Rules",),
    "legalization.settings": ("Settings",),
    "targets.onnxruntime": ("Target",),
    "legalization.target": ("BaseTarget", "OnnxTarget"),
    "tools.inspection": ("Inspection", "inspect"),
    "bundles.bundle": ("open_bundle",),
    "tools.prepare_text": ("prepare_text",),
    "tools.running": ("prepare_picture",),
    "tools.verification": ("Verification", "verify"),
}

if not TYPE_CHECKING:
    __all__ = sorted(name for names in _HOMES.values() for name in names)

    def __getattr__(name: str) -> Any:
        for module, names in _HOMES.items():
            if name in names:
                return getattr(importlib.import_module(f"canon.{module}"), name)
        raise AttributeError(f"module 'canon' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
