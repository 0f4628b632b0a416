"""Aims steps at a model's inputs: which input takes what, and the sizes that the model fixes.

Where fixed sizes change the steps, the model's own are kept too. A file is judged against the model under those.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from canon.builder import Builder
from canon.errors import OptionError
from canon.ir import sizes
from canon.ir.dtypes import FLOAT32, UINT8, is_float
from canon.ir.feeds import Inputs
from canon.ir.graph import Graph, Value
from canon.ir.sizes import Size
from canon.ir.types import Shape, TensorType
from canon.metadata import OWN_STEPS_KEY, PREPROCESSING_KEY
from canon.pictures.canvas import pixels_of
from canon.pictures.lines import line_step, unless_squeezed
from canon.pictures.preprocessing import Preprocessing, Role
from canon.pictures.steps import (
    LONGEST,
    Crop,
    Letterbox,
    Normalize,
    Pad,
    Padding,
    Resize,
    ResizeLine,
    ResizeWithin,
    Resizing,
    Span,
    Step,
    Zoom,
)

_CHANNELS = (1, 3)
_DETECTORS_INPUTS: dict[str, Role] = {name: name for name in ("im_shape", "scale_factor", "im_size", "im_info")}
# Two of those names meant something else, which had more numbers.
_IN_STATIC_GRAPHS: dict[tuple[object, ...], Role] = {("im_shape", 3): "im_size_and_1", ("scale_factor", 4): "box_scale"}


def find_roles(inputs: Inputs) -> dict[Role, str]:
    """The image is the one input of rank 4. PaddleDetection and transformers give the others their names."""
    dtypes = {name: type_.dtype for name, type_ in inputs.items() if type_.rank == 4}
    images = [name for name in dtypes if is_float(dtypes[name])] or [name for name in dtypes if dtypes[name] == UINT8]
    roles: dict[Role, str] = {"image": images[0]} if len(images) == 1 else {}
    for name, role in _DETECTORS_INPUTS.items():
        if name in inputs:
            roles[_IN_STATIC_GRAPHS.get((name, *inputs[name].shape[-1:]), role)] = name
    if "pixel_mask" in inputs and inputs["pixel_mask"].rank == 3:
        roles["pixel_mask"] = "pixel_mask"
    return roles


def picture_axes(preprocessing: Preprocessing) -> tuple[int, int]:
    """Give the axes of the image's height and width."""
    return (2, 3) if preprocessing.layout == "nchw" else (1, 2)


def aim(preprocessing: Preprocessing, inputs: Inputs, roles: Mapping[Role, str]) -> Preprocessing:
    """Give the preprocessing for a model with these inputs. Roles whose input was cut away are left out."""
    if preprocessing.embedded:  # The inputs are then those of the steps, and no longer the model's.
        return preprocessing
    roles = {role: name for role, name in roles.items() if name in inputs}
    if "image" not in roles:
        refusal = preprocessing.refusal or "the model does not have exactly one image input (a 4-D float tensor)"
        return preprocessing.model_copy(update={"refusal": refusal})
    image = inputs[roles["image"]]
    if image.dtype == UINT8 and any(isinstance(step, Normalize) for step in preprocessing.steps):
        return preprocessing.model_copy(
            update={"refusal": "the preprocessing normalizes it, and the model takes uint8"}
        )
    if image.shape[3] in _CHANNELS and image.shape[1] not in _CHANNELS:
        preprocessing = preprocessing.model_copy(update={"layout": "nhwc"})
    height, width = (image.shape[axis] for axis in picture_axes(preprocessing))
    steps = _aimed_at(preprocessing.steps, height, width)
    if "im_info" in roles and _stretches(steps) and not _stretches(preprocessing.steps):
        # It is told one factor for both axes. A size to pad to makes the picture keep its shape.
        steps = _aimed_at([*preprocessing.steps, Pad(height=LONGEST, width=LONGEST)], height, width)
    return preprocessing.model_copy(update={"inputs": roles, "steps": tuple(steps)})


def _stretches(steps: Sequence[Step]) -> bool:
    return any(isinstance(step, Resize) for step in steps)


def _aimed_at(steps: Sequence[Step], height: Size, width: Size) -> list[Step]:
    """Make the steps end at the sizes that are fixed, as the toolkits do for a model of a fixed shape.

    No toolkit says how a crop should change, so steps with one stay as they are.
    """
    fixed = {name: size for name, size in (("height", height), ("width", width)) if isinstance(size, int)}
    places = [place for place, step in enumerate(steps) if isinstance(step, Resizing | Zoom | Span)]
    if not fixed or not places or any(isinstance(step, Crop) for step in steps):
        return list(steps)
    last, after = steps[places[-1]], steps[places[-1] + 1 :]
    pad = next((step for step in after if isinstance(step, Padding) and step.width > 1), None)
    aimed = _aimed_resize(last, fixed, pad)
    if aimed is None:
        return list(steps)
    return [*steps[: places[-1]], aimed, *(step.model_copy(update=fixed) if step is pad else step for step in after)]


def _aimed_resize(step: Step, fixed: dict[str, int], pad: Padding | None) -> Step | None:
    """`pad` is the later step that brings a picture whose shape was kept to a size."""
    if isinstance(step, ResizeLine):
        return step.model_copy(update=fixed | {"widest": fixed.get("width", step.widest)})
    if pad is not None and fixed.items() <= {"height": pad.height, "width": pad.width}.items():
        return None
    if isinstance(step, Resize | Letterbox | Zoom | Span):
        return step.model_copy(update=fixed)
    if len(fixed) < 2 or not isinstance(step, Resizing):
        return None
    if pad is None:
        return Resize(height=fixed["height"], width=fixed["width"], method=step.method)
    # Whichever way a picture lies, it must fit.
    return ResizeWithin(short=min(fixed.values()), long=min(fixed.values()), method=step.method)


def picture_graph(
    preprocessing: Preprocessing, inputs: Inputs, size: Sequence[int] | None = None, *, by_formula: bool = False
) -> Graph:
    """Give the steps as a graph, from a picture to those of the model's inputs that are made from it."""
    with Builder() as b:
        for name, value in _apply(b, preprocessing, size, by_formula).items():
            if name == preprocessing.inputs.get("pixel_mask"):
                value = _mask_for(b, value, inputs[name])
            b.output(name, as_input(b, value, name, inputs[name]))
    b.graph.remove_dead()
    return b.graph


def prepared_shapes(preprocessing: Preprocessing) -> dict[str, Shape]:
    with Builder() as b:
        return {name: value.shape for name, value in _apply(b, preprocessing, None).items()}


def _apply(
    b: Builder, preprocessing: Preprocessing, size: Sequence[int] | None, by_formula: bool = False
) -> dict[str, Value]:
    sides = size or preprocessing.picture_size or ("height", "width")
    picture = b.input("picture", "uint8", [*sides, 3])
    canvas = preprocessing.apply(b, pixels_of(b, picture), by_formula=by_formula)
    if line := line_step(preprocessing):
        canvas.pixels = unless_squeezed(b, canvas.pixels, line, picture.shape[:2])
    image = canvas.pixels if preprocessing.layout == "nchw" else b.transpose(canvas.pixels, [0, 2, 3, 1])
    made = {"image": image}
    if "pixel_mask" in preprocessing.inputs:
        made["pixel_mask"] = b.full([1, *canvas.size], 1, FLOAT32)
    return {
        name: made[role] if role in made else canvas.told(role)[None] for role, name in preprocessing.inputs.items()
    }


def _mask_for(b: Builder, mask: Value, wanted: TensorType) -> Value:
    """The model resizes its mask, so exporters fix any size for it, such as 64 by 64."""
    pairs = zip(mask.shape[1:], wanted.shape[1:], strict=True)
    return b.full([1, *(size if isinstance(size, int) else made for made, size in pairs)], 1, FLOAT32)


def as_input(b: Builder, value: Value, name: str, wanted: TensorType) -> Value:
    """A batch of a fixed size is filled with copies."""
    value = b.create_cast(value, wanted.dtype)
    pairs = zip(value.shape[1:], wanted.shape[1:], strict=True)
    if value.rank != wanted.rank or any(isinstance(size, int) and made != size for made, size in pairs):
        shape = ", ".join(str(size) if isinstance(size, int) else "?" for size in value.shape)
        raise OptionError(
            f"the preprocessing gives the shape [{shape}], but the input {name!r} is {wanted}",
            "--preprocess with a config that resizes to that shape, or another --input-shape",
        )
    batch = wanted.shape[0]
    return b.tile(value, [batch, *[1] * (value.rank - 1)]) if isinstance(batch, int) else value


def store_steps(metadata: dict[str, str], own: Preprocessing, aimed: Preprocessing, *, is_cut: bool) -> Preprocessing:
    """Give the aimed steps as they are stored. `own` fits the model as it was saved."""
    if is_cut:  # Such a model gives something else than its answer, and that has no meaning at another size.
        metadata.pop(OWN_STEPS_KEY, None)
        aimed = aimed.model_copy(update={"answer": None, "threshold": None})
    elif own.steps != aimed.steps:
        metadata.setdefault(OWN_STEPS_KEY, own.versioned().model_dump_json(include={"version", "steps"}))
    metadata |= aimed.as_metadata()
    return aimed


def own_preprocessing(metadata: Mapping[str, str]) -> Preprocessing | None:
    aimed = Preprocessing.stored_in(metadata)
    if aimed is None or OWN_STEPS_KEY not in metadata:
        return aimed
    own = Preprocessing.required_in({PREPROCESSING_KEY: metadata[OWN_STEPS_KEY]})
    return aimed.model_copy(update={"steps": own.steps})


def at_own_size(frontend: Graph) -> Graph:
    """Give the model with its own steps, and an image input that takes what they make."""
    own = own_preprocessing(frontend.metadata)
    if own is None or own.refusal is not None or OWN_STEPS_KEY not in frontend.metadata:
        return frontend
    graph, name = frontend.clone(), own.inputs["image"]
    graph.metadata |= own.as_metadata()
    image, made = graph.inputs[graph.input_names.index(name)], prepared_shapes(own)[name]
    for axis in picture_axes(own):
        size = made[axis] if isinstance(made[axis], int) else sizes.of_input(name, axis)
        image.type = image.type.with_size(axis, size)
    return graph
