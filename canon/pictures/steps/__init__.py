"""The steps that prepare a picture, in no toolkit's terms. Their fields are a stored format."""

from typing import Annotated, TypeAlias

from pydantic import Field

from canon.pictures.steps.detectors import BoxesInFractions, Tell
from canon.pictures.steps.edges import Crop, CutTop, Pad, Padding, Place, Surround
from canon.pictures.steps.formulas import BoundInk, FitInk
from canon.pictures.steps.lengths import LONGEST, Length, Numbers
from canon.pictures.steps.levels import LUMA, Clip, Colours, Mix, Normalize, Unrounded
from canon.pictures.steps.resizing import (
    Letterbox,
    Resize,
    ResizeCapped,
    ResizeLine,
    ResizePage,
    ResizeShort,
    ResizeSide,
    ResizeToFit,
    ResizeWithin,
    Resizing,
)
from canon.pictures.steps.warping import Span, Zoom, ZoomShort

__all__ = [
    "LONGEST",
    "LUMA",
    "BoundInk",
    "BoxesInFractions",
    "Clip",
    "Colours",
    "Crop",
    "CutTop",
    "FitInk",
    "Length",
    "Letterbox",
    "Mix",
    "Normalize",
    "Numbers",
    "Pad",
    "Padding",
    "Place",
    "Resize",
    "ResizeCapped",
    "ResizeLine",
    "ResizePage",
    "ResizeShort",
    "ResizeSide",
    "ResizeToFit",
    "ResizeWithin",
    "Resizing",
    "Span",
    "Step",
    "Surround",
    "Tell",
    "Unrounded",
    "Zoom",
    "ZoomShort",
]

_OnLevels: TypeAlias = Colours | Mix | Clip | Normalize | Unrounded
_KeepingShape: TypeAlias = ResizeSide | ResizeShort | ResizeWithin | ResizeCapped | ResizeToFit | Letterbox
_Resampling: TypeAlias = Resize | _KeepingShape | ResizePage | ResizeLine | Zoom | ZoomShort | Span | FitInk | BoundInk
_OnEdges: TypeAlias = Surround | Crop | CutTop | Pad | Place
Step: TypeAlias = Annotated[_OnLevels | _Resampling | _OnEdges | Tell | BoxesInFractions, Field(discriminator="step")]
