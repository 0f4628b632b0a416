"""Keeps a graph's preprocessing true to its interface, and puts the steps in front of the model if that is asked."""

from __future__ import annotations

import functools
import shlex
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace

from canon import limits
from canon.builder import Builder
from canon.errors import OptionError
from canon.ir.evaluation import substitute
from canon.ir.graph import Graph, Node, Origin, Value
from canon.ir.sizes import Atom, Expr, Size
from canon.ir.types import TensorType
from canon.metadata import DECODED_KEY, PREPROCESSING_KEY
from canon.options import Options
from canon.passes.interface import shape_interface
from canon.patterns.control_flow import copy_into
from canon.patterns.driver import apply_patterns
from canon.pictures import PREPROCESSING_OP
from canon.pictures.aiming import aim, find_roles, picture_graph, store_steps
from canon.pictures.preprocessing import Preprocessing
from canon.registry import Pattern

_ORIGIN = Origin(PREPROCESSING_OP, 0)
# The second is for steps that crop more than the first has.
_USUAL_PICTURES = ((480, 640, 3), (2160, 3840, 3))


def shape_for_pictures(graph: Graph, options: Options) -> None:
    """`shape_interface`, for a graph with preprocessing, which follows the new names and sizes."""
    preprocessing = Preprocessing.stored_in(graph.metadata) or Preprocessing.required_in(graph.metadata)
    if preprocessing.embedded:
        _shape_with_steps_inside(graph, options, preprocessing)
        return
    roles = preprocessing.inputs or find_roles(graph.input_types)
    if options.with_preprocessing and "image" in roles:
        options, picture_size = _without_picture_size(options, roles["image"])
        preprocessing = preprocessing.model_copy(update={"picture_size": picture_size})
    outputs, own = set(graph.outputs), aim(preprocessing, graph.input_types, roles)
    shape_interface(graph, options)
    renamed = {role: options.rename.get(name, name) for role, name in roles.items()}
    aimed = aim(preprocessing, graph.input_types, renamed)
    preprocessing = store_steps(graph.metadata, own, aimed, is_cut=not outputs.issuperset(graph.outputs))
    if options.preprocess is not None or options.with_preprocessing:
        preprocessing.check()
    if options.with_preprocessing:
        if DECODED_KEY in graph.metadata:
            _require_no_places(graph)
        if preprocessing.needs_picture_size and preprocessing.picture_size is None:
            flag = shlex.quote(f"{roles['image']}=480,640,3")
            message = "a resize that limits both the short and the long side needs a fixed image size in the file"
            raise OptionError(message, f"--input-shape {flag}, or another size")
        _fix_sizes(graph, preprocessing)


def _require_no_places(graph: Graph) -> None:
    from canon.postprocessing.stored import Decoded

    if (inside := Decoded.stored_in(graph.metadata)) and inside.decoder.has_places:
        raise OptionError(
            "the model already contains its postprocessing, with coordinates in its input and not in the image",
            "convert the original model, with --with-preprocessing and --with-postprocessing",
        )


def _shape_with_steps_inside(graph: Graph, options: Options, preprocessing: Preprocessing) -> None:
    """The model is a file that was made with `--with-preprocessing`."""
    if options.with_preprocessing:
        raise OptionError("the model already contains its preprocessing", "leave out --with-preprocessing")
    outputs = set(graph.outputs)
    shape_interface(graph, options)
    roles = {role: options.rename.get(name, name) for role, name in preprocessing.inputs.items()}
    if (picture := graph.input_types.get(roles.get("image", ""))) is None:
        del graph.metadata[PREPROCESSING_KEY]
        return
    size = picture.fixed_shape and picture.fixed_shape[:2]
    shaped = preprocessing.model_copy(update={"inputs": roles, "picture_size": size})
    store_steps(graph.metadata, shaped, shaped, is_cut=not outputs.issuperset(graph.outputs))


def _without_picture_size(options: Options, image: str) -> tuple[Options, tuple[int, int] | None]:
    """A shape of three sizes is that of the picture, and not of the model's input."""
    shape = options.input_shapes.get(image)
    if shape is None or len(shape) != 3:
        return options, None
    height, width, channels = shape
    if not (isinstance(height, int) and isinstance(width, int) and min(height, width) > 0 and channels == 3):
        flag = shlex.quote(f"{image}=480,640,3")
        raise OptionError(f"an image cannot have the shape {list(shape)}", f"--input-shape {flag}, or another size")
    if height * width > limits.MAX_PICTURE_PIXELS:
        raise OptionError(f"an image of {height} by {width} is over canon's limit", "smaller sizes")
    others = {name: given for name, given in options.input_shapes.items() if name != image}
    return replace(options, input_shapes=others), (height, width)


def _fix_sizes(graph: Graph, preprocessing: Preprocessing) -> None:
    """Let the handlers see the sizes that the steps always give."""
    steps = picture_graph(preprocessing, graph.input_types)
    made = dict(zip(steps.output_names, steps.outputs, strict=True))
    for value in graph.inputs:
        if value.name in made:
            pairs = zip(made[value.name].shape, value.shape, strict=True)
            value.type = value.type.with_shape(new if isinstance(new, int) else old for new, old in pairs)


def usual_picture_shapes(graph: Graph) -> list[dict[str, tuple[int, ...]]]:
    """Give shapes to suggest for a graph that is to take pictures, unless it has one."""
    preprocessing = Preprocessing.required_in(graph.metadata)
    return [] if preprocessing.picture_size else [{preprocessing.inputs["image"]: shape} for shape in _USUAL_PICTURES]


def prepared_name(name: str) -> str:
    """Name the tensor that the steps make for an input. `verify` looks for it."""
    return f"{name}.prepared"


def embed_preprocessing(graph: Graph, patterns: Iterable[Pattern], veto: Callable[[Node], str | None]) -> None:
    """Make a canonical graph take a picture, in place of the inputs that are made from one.

    `veto` is the target's, which may lack sizes that are read from a tensor.
    """
    preprocessing = Preprocessing.required_in(graph.metadata)
    by_formula = vetoes_sizes_from_tensors(veto)
    steps = picture_graph(preprocessing, graph.input_types, by_formula=by_formula)
    apply_patterns(steps, patterns)
    old_inputs = dict(zip(graph.input_names, graph.inputs, strict=True))
    if by_formula:
        restate_sizes(graph, _formulas(old_inputs, steps))
    # If the model's ops have devices, the steps run on the first.
    device = min((node.device for node in graph.unordered() if node.device is not None), default=None)
    twins = {steps.inputs[0]: graph.add_input(preprocessing.inputs["image"], steps.inputs[0].type)}
    graph.inputs.insert(0, graph.inputs.pop())
    for node in steps.unordered():
        node.origin, node.device = _ORIGIN, device if node.is_computation else None
    for name, new in zip(steps.output_names, copy_into(graph, steps, twins, steps.outputs), strict=True):
        old = old_inputs[name]
        # The model's types speak of its own input's sizes, unless those were restated.
        new.name, new.type = prepared_name(name), old.type
        graph.replace(old, new)
        graph.remove_input(old)
    graph.remove_dead()
    graph.metadata |= preprocessing.model_copy(update={"embedded": True}).as_metadata()


def vetoes_sizes_from_tensors(veto: Callable[[Node], str | None]) -> bool:
    with Builder() as b:
        (count,) = b.integers(b.input("count", "int64", [1]))
        return veto(b.arange(count).producer) is not None


def _formulas(inputs: Mapping[str, Value], steps: Graph) -> dict[Atom, Size]:
    """Give the dynamic sizes of the model's inputs in terms of the picture's."""
    return {
        own.atom: made
        for name, value in zip(steps.output_names, steps.outputs, strict=True)
        for own, made in zip(inputs[name].shape, value.shape, strict=True)
        if isinstance(own, Expr) and own.atom
    }


def restate_sizes(graph: Graph, formulas: Mapping[Atom, Size]) -> None:
    restated = functools.cache(lambda size: substitute(size, formulas))
    for node in graph.throughout() if formulas else ():
        for value in node.outputs:
            content = value.type.content and tuple(
                None if size is None else restated(size) for size in value.type.content
            )
            value.type = TensorType(value.dtype, tuple(map(restated, value.shape)), content)
