"""Numbers for a model's dynamic sizes, from its side file or preset, or else by the role that each seems to have."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

from canon.analysis.input_axes import Axis, dynamic_axes
from canon.errors import CanonError
from canon.ir.graph import Graph, SizeRange, Value
from canon.ir.sizes import Size
from canon.metadata import PREPROCESSING_KEY
from canon.primitives.conv import Conv
from canon.primitives.linalg import Gemm, MatMul

Shapes: TypeAlias = dict[str, tuple[int, ...]]
Numbers: TypeAlias = dict[Size, int]


@dataclass(frozen=True)
class Guess:
    """A number for each role that a dynamic size may have."""

    height: int
    width: int
    length: int
    batch: int = 1
    # A decoder's mask covers its cache as well as its new tokens.
    mask_spans_cache: bool = False
    # By how much that cache is longer than the new tokens.
    cache_surplus: int = 0
    # Feature maps are smaller than the image, and each is half of the one before.
    has_pyramid: bool = False


# A classifier's, a text recogniser's, an older one's and a detector's. A model mostly takes one of these.
USUAL_SIZES = (Guess(224, 224, 128), Guess(48, 320, 64), Guess(32, 128, 32), Guess(640, 640, 16))

# Heights and widths. The usual picture is large and square, so that the steps' own limits decide both sides.
_USUAL_PICTURE = (960, 960)
_EXTREME_PICTURES = ((32, 32), (48, 1920), (1920, 48))

_CHANNELS = (1, 3, 4)
_FEWEST_FEATURES = 16
_FIRST_STRIDE = 4
# What exporters call a size that has a role.
_NAMED_ROLES = {"batch": "batch", "batch_size": "batch", "height": "height", "width": "width"}
_STATE = re.compile(r"state|hidden|[hc][0n]?|(initial|init)_[hc]")


def likely_shapes(graph: Graph) -> Iterator[Shapes]:
    """Yield shapes for all inputs, the likeliest first: those that the model's files state, and then guesses."""
    has_cache = any(map(is_cache, graph.inputs))
    stated = stated_shapes(graph)
    found: list[Shapes] = []
    for given in (stated, {}):
        for guess in USUAL_SIZES:
            usual = replace(guess, mask_spans_cache=has_cache)
            for variant in (usual, replace(usual, has_pyramid=True), replace(guess, mask_spans_cache=not has_cache)):
                if (shapes := shapes_for(graph, variant, given)) not in found:
                    found.append(shapes)
                    yield shapes


def stated_shapes(graph: Graph) -> Shapes:
    """Give the shapes that the steps make of a picture, and for other inputs those that the side file lists."""
    ranks = {name: type_.rank for name, type_ in graph.input_types.items()}
    listed = {name: found.usual for name, found in graph.provenance.size_ranges().items()}
    stated = listed | _prepared_shapes(graph, _USUAL_PICTURE)
    return {name: shape for name, shape in stated.items() if ranks.get(name) == len(shape)}


def prepared_ranges(graph: Graph) -> dict[str, SizeRange]:
    """Give the range of shapes that the steps make of small, wide and tall pictures."""
    extremes = [_prepared_shapes(graph, picture) for picture in _EXTREME_PICTURES]
    ranges = {}
    for name, usual in _prepared_shapes(graph, _USUAL_PICTURE).items():
        by_axis = list(zip(usual, *(shapes.get(name, usual) for shapes in extremes), strict=True))
        ranges[name] = SizeRange(tuple(map(min, by_axis)), usual, tuple(map(max, by_axis)))
    return ranges


def _prepared_shapes(graph: Graph, picture_size: tuple[int, int]) -> Shapes:
    """Give nothing if the graph has no steps that end at its inputs."""
    if PREPROCESSING_KEY not in graph.metadata:
        return {}
    from canon.pictures.aiming import picture_graph
    from canon.pictures.preprocessing import Preprocessing

    try:
        preprocessing = Preprocessing.required_in(graph.metadata)
        if preprocessing.embedded:
            return {}
        steps = picture_graph(preprocessing, graph.input_types, picture_size)
    except CanonError:
        return {}
    made = zip(steps.output_names, steps.outputs, strict=True)
    return {name: shape for name, value in made if (shape := value.type.fixed_shape) is not None}


def shapes_for(graph: Graph, guess: Guess, given: Mapping[str, tuple[int, ...]]) -> Shapes:
    """Sizes of one name are equal, and so are those of one role."""
    return shapes_with(graph, guessed_numbers(graph, guess) | given_numbers(graph, given))


def shapes_with(graph: Graph, numbers: Numbers) -> Shapes:
    return {
        name: tuple(size if isinstance(size, int) else numbers[size] for size in type_.shape)
        for name, type_ in graph.input_types.items()
    }


def given_numbers(graph: Graph, given: Mapping[str, tuple[int, ...]]) -> Numbers:
    inputs = graph.input_types
    pairs = (pair for name, shape in given.items() for pair in zip(inputs[name].shape, shape, strict=False))
    return {size: number for size, number in pairs if not isinstance(size, int)}


def guessed_numbers(graph: Graph, guess: Guess) -> Numbers:
    maps = sorted(filter(_is_feature_map, graph.inputs), key=_feature_count) if guess.has_pyramid else []
    guesses = {}
    for level, value in enumerate(maps):
        stride = _FIRST_STRIDE * 2**level
        guesses[value] = replace(guess, height=max(1, guess.height // stride), width=max(1, guess.width // stride))
    return {size: _number_for(axes, guess, guesses) for size, axes in dynamic_axes(graph).items()}


def _number_for(axes: Sequence[Axis], guess: Guess, own_guesses: Mapping[Value, Guess]) -> int:
    """A size with several roles takes the largest of their numbers, so that no image shrinks to its batch."""
    for axis in axes:
        if isinstance(needed := _size_of_weight(axis.value, axis.index), int):
            return needed
    number = max(_by_role(axis.value, axis.index, own_guesses.get(axis.value, guess)) for axis in axes)
    is_batch = any(axis.index == 0 and _named_role(axis.size) in (None, "batch") for axis in axes)
    if is_batch and number > 64:  # A batch that large is slow to run.
        return 32 if guess.batch == 1 else 64
    return number


def _named_role(size: Size) -> str | None:
    return _NAMED_ROLES.get(str(size).lower())


def _is_batch_of_state(value: Value, axis: int) -> bool:
    """A recurrent layer's state has its layers first."""
    has_layers = value.rank == 3 and isinstance(value.shape[0], int)
    return axis == 1 and has_layers and _STATE.fullmatch(value.name or "") is not None


def _by_role(value: Value, axis: int, guess: Guess) -> int:
    name = value.name or ""
    if (role := _named_role(value.shape[axis])) is not None:
        return int(getattr(guess, role))
    if axis == 0 or _is_batch_of_state(value, axis):
        return guess.batch
    if guess.mask_spans_cache and "mask" in name and axis == value.rank - 1:
        return 2 * guess.length + guess.cache_surplus
    if is_cache(value):
        return guess.length + guess.cache_surplus
    if value.rank == 3 and value.shape[0] == 3 and not isinstance(value.shape[3 - axis], int):  # One image.
        return guess.height if axis == 1 else guess.width
    if value.rank != 4 or "mask" in name:
        return guess.length
    image = (guess.height, guess.width, 3) if value.shape[3] in _CHANNELS else (3, guess.height, guess.width)
    return image[axis - 1]


def is_cache(value: Value) -> bool:
    return any(word in (value.name or "") for word in ("past", "cache"))


def _feature_count(value: Value) -> int:
    return value.shape[1] if value.rank == 4 and isinstance(value.shape[1], int) else 0


def _is_feature_map(value: Value) -> bool:
    return _feature_count(value) >= _FEWEST_FEATURES and value.shape[3] not in _CHANNELS


def _size_of_weight(value: Value, axis: int) -> Size | None:
    """A size that is saved as dynamic may still have to fit a weight."""
    for user in (user for user, position in value.uses() if position == 0):
        if isinstance(user.op, Conv) and axis == 1:
            return user.inputs[1].shape[1] * user.op.groups
        if isinstance(user.op, MatMul | Gemm) and not user.op.attributes and axis == value.rank - 1:
            return user.inputs[1].shape[-min(2, user.inputs[1].rank)]
    return None


def format_shapes(shapes: Shapes) -> str:
    """Scalars have no sizes to tell."""
    return " ".join(f"{name}={','.join(map(str, shape))}" for name, shape in shapes.items() if shape)
