"""A command's result: text for a person, or with `--json` one object for a script."""

from __future__ import annotations

import json
import math
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stdout
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from canon.errors import CanonError, CompileError

_VERSION = 1
# In the context's `meta`: the object so far, or None if the command prints text.
_FACTS = "canon.json"


def _start(context: click.Context, parameter: click.Parameter, is_asked: bool) -> bool:
    context.meta[_FACTS] = {} if is_asked else None
    if is_asked:  # Whatever a plugin or a library prints must not spoil the object.
        context.find_root().with_resource(redirect_stdout(sys.stderr))
    return is_asked


json_flag = click.option(
    "--json", "as_json", is_flag=True, is_eager=True, callback=_start, help="Print the result as one JSON object."
)


def expect_json(context: click.Context, arguments: Sequence[str]) -> None:
    """Arguments that cannot be parsed never reach the flag."""
    context.meta[_FACTS] = {} if "--json" in arguments else None


def add_facts(**facts: Any) -> None:
    """Add keys to the object, which is printed as the command ends."""
    click.get_current_context().meta[_FACTS].update(facts)


@contextmanager
def printing_json(context: click.Context) -> Iterator[None]:
    """After a refusal, the object also holds what was done before it."""
    stdout, failure = sys.stdout, {}
    try:
        yield
    except CanonError as error:
        failure = {"error": error_data(error)}
        raise
    except click.UsageError as error:
        failure = {"error": error_data(CanonError(error.format_message(), _help_for(error.ctx or context)))}
        raise
    except click.exceptions.Exit:
        raise
    except (Exception, KeyboardInterrupt) as error:  # Half of a result must not pass for a whole one.
        failure = {"error": error_data(CanonError(f"the command was stopped by {error!r}"))}
        raise
    finally:
        if (facts := context.meta.get(_FACTS)) is not None and (facts or failure):
            click.echo(json.dumps(_plain({"version": _VERSION} | facts | failure), indent=2), stdout)


def _help_for(context: click.Context) -> str:
    return f"{context.command_path} --help"


def error_data(error: CanonError) -> dict[str, Any]:
    if not isinstance(error, CompileError):
        return {"message": error.message, "hint": error.hint, "problems": []}
    hint = next((problem.hint for problem in error.problems if problem.hint), None)
    return {"message": error.args[0], "hint": hint, "problems": list(map(asdict, error.problems))}


def _plain(value: Any) -> Any:
    """JSON has no NaN and no infinity, and knows nothing of numpy."""
    import numpy as np

    match value:
        case Mapping():
            return {key: _plain(item) for key, item in value.items()}
        case list() | tuple() | np.ndarray():
            return list(map(_plain, value))
        case float() | np.floating():
            # By way of its text, a float32 keeps only the digits that it has.
            return float(str(value)) if math.isfinite(value) else None
        case np.generic():
            return _plain(value.item())
        case Path():
            return str(value)
    return value
