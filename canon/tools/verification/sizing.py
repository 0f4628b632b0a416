"""Finds sizes for a model's dynamic inputs. No file says which it accepts, so likely ones are tried in turn."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Generic, TypeVar

from canon.analysis.typical_sizes import (
    Guess,
    Shapes,
    format_shapes,
    given_numbers,
    guessed_numbers,
    is_cache,
    shapes_with,
)
from canon.errors import RunError
from canon.ir.graph import Graph
from canon.tools.verification.independence import set_apart

Outcome = TypeVar("Outcome")


# Detectors need multiples of 32, text recognisers a height of 48 or 32, and many others the size of their training.
GUESSES = (
    Guess(96, 160, 12),
    Guess(128, 96, 7),
    Guess(48, 192, 16),
    Guess(32, 128, 32),
    Guess(128, 128, 4),
    Guess(4, 4, 4, batch=4),
    Guess(224, 224, 64),
    Guess(256, 256, 128),
    Guess(320, 320, 3),
    Guess(640, 640, 1),
    # A video model takes whole clips along its batch.
    Guess(96, 160, 12, batch=8),
    Guess(96, 160, 12, batch=24),
    # A model of sound takes a frame of samples, or a whole second.
    Guess(96, 160, 512),
    Guess(96, 160, 16000),
)


class Search(Generic[Outcome]):
    """`attempt` gets the shapes and the number of the run, and raises `RunError` if the model rejects them."""

    def __init__(
        self,
        graph: Graph,
        given: Mapping[str, tuple[int, ...]],
        attempt: Callable[[Shapes, int], Outcome],
        guesses: Sequence[Guess] = GUESSES,
    ) -> None:
        self._graph, self._given, self._attempt, self._guesses = graph, given, attempt, guesses
        self._tried: list[Shapes] = []
        self._accepted: list[Shapes] = []
        self._rejections: list[tuple[Shapes, RunError]] = []

    def two_runs(self) -> Iterator[Outcome]:
        """The second run has other sizes if any are accepted, and otherwise only other values."""
        if (found := self._first_accepted(self._openings(), 0)) is None:
            raise self._failure()
        first, result = found
        yield result
        if len(self._given) == len(self._graph.inputs):
            return
        if (found := self._first_accepted(self._variations(first), 1)) is None:
            self._tried.clear()
            found = self._first_accepted([first], 1)
        if found is not None:
            yield found[1]

    def notes(self) -> Iterator[str]:
        """Say what the runs have left unchecked."""
        if rejected := [format_shapes(shapes) for shapes, _ in self._rejections]:
            more = f"; and {len(rejected) - 2} more" if len(rejected) > 2 else ""
            yield f"the model itself rejects {'; '.join(rejected[:2])}{more}"
        unvaried = [
            f"axis {axis} of {name}"
            for name, type_ in self._graph.input_types.items()
            for axis, size in enumerate(type_.shape)
            if not isinstance(size, int) and self._accepted[0][name][axis] == self._accepted[-1][name][axis]
        ]
        if unvaried and not self._given:
            yield f"dynamic, but checked at one size only: {', '.join(unvaried)}"

    def _failure(self) -> RunError:
        shapes, error = self._rejections[0]
        if len(self._given) == len(shapes):
            return error
        return RunError(
            f"the model ran on none of {len(self._rejections)} generated sets of inputs. "
            f"On {format_shapes(shapes)}: {error.message}",
            "give sizes that it accepts with --input-shape, or real data with --input NAME=FILE.npy",
        )

    def _openings(self) -> Iterator[Guess]:
        """A dynamic size probably equals the same axis of an input in which it is known."""
        known = [self._given.get(name, type_.shape) for name, type_ in self._graph.input_types.items()]
        batch = next((shape[0] for shape in known if shape and isinstance(shape[0], int)), 1)
        lengths = [shape[1] for shape in known if len(shape) in (2, 3) and isinstance(shape[1], int)]
        if lengths and lengths[0] > 2:
            yield replace(self._guesses[0], batch=batch, length=lengths[0], has_pyramid=True)
        has_cache = any(map(is_cache, self._graph.inputs))
        for guess in self._guesses:
            for opening in (replace(guess, batch=batch), guess):
                if has_cache:
                    yield replace(opening, mask_spans_cache=True, cache_surplus=3)
                yield replace(opening, has_pyramid=True)
                yield opening
                yield replace(opening, mask_spans_cache=True)

    @staticmethod
    def _variations(first: Guess) -> Iterator[Guess]:
        others = [
            replace(first, height=first.height + 32, width=first.width + 64, length=first.length + 5),
            replace(first, height=first.height * 2, width=first.width * 2, length=first.length * 2),
            replace(first, width=first.width + 64, length=first.length // 2 or 2),
            first,
        ]
        for guess in others:
            yield from (replace(guess, batch=first.batch + 1), guess)

    def _first_accepted(self, guesses: Iterable[Guess], run: int) -> tuple[Guess, Outcome] | None:
        for guess in guesses:
            for shapes in self._candidates(guess, run):
                if shapes in self._tried:
                    continue
                self._tried.append(shapes)
                try:
                    outcome = self._attempt(shapes, run)
                except RunError as error:
                    self._rejections.append((shapes, error))
                    continue
                self._accepted.append(shapes)
                return guess, outcome
        return None

    def _candidates(self, guess: Guess, run: int) -> Iterator[Shapes]:
        """The first run has the usual case, in which sizes of one role are equal. The second parts them."""
        given = given_numbers(self._graph, self._given)
        numbers = guessed_numbers(self._graph, guess) | given
        if run > 0:
            yield shapes_with(self._graph, set_apart(self._graph, numbers, given))
        yield shapes_with(self._graph, numbers)
