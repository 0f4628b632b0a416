"""A model's own steps, where fixed input sizes have changed them. A file is judged against the model under those."""

from __future__ import annotations

from collections.abc import Mapping

from canon.ir import sizes
from canon.ir.graph import Graph
from canon.metadata import OWN_STEPS_KEY, PREPROCESSING_KEY
from canon.pictures.aiming import picture_axes, prepared_shapes
from canon.pictures.preprocessing import Preprocessing


def note_own_steps(metadata: dict[str, str], own: Preprocessing, aimed: Preprocessing, *, is_cut: bool) -> None:
    """`own` fits the model as it was saved. What a cut model gives has no meaning at another size."""
    if is_cut:
        metadata.pop(OWN_STEPS_KEY, None)
    elif own.steps != aimed.steps:
        metadata.setdefault(OWN_STEPS_KEY, own.model_dump_json(include={"version", "steps"}))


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
