"""The targets that are registered, for `canon targets` and the README's table."""

from __future__ import annotations

import inspect
import json
from dataclasses import dataclass
from textwrap import indent

from canon import registry
from canon.legalization.profile import Profile
from canon.legalization.settings import Settings
from canon.options import Options
from canon.pipeline.choice import choose_target
from canon.runtimes.base import Runtime
from canon.support.text import format_rows


@dataclass(frozen=True)
class Listing:
    name: str
    summary: str
    runtime: type[Runtime] | None
    # Empty for a plugin's target that does not say.
    tested_on: str


def listed_targets() -> list[Listing]:
    return [_listing(name) for name in sorted(registry.targets)]


def _listing(name: str) -> Listing:
    factory = registry.targets[name]
    summary = (inspect.getdoc(factory) or "").partition("\n")[0]
    runtime: type[Runtime] | None = getattr(factory, "runtime", None)
    is_ours = factory.__module__.startswith("canon.")
    if runtime is None or not runtime.tested_on or (runtime.__module__.startswith("canon.") and not is_ours):
        return Listing(name, summary, runtime, "")
    tested_on = f"{runtime.name} {runtime.tested_on}"
    if stands_in_for := getattr(factory, "stands_in_for", None):
        tested_on += f", against the rules of {stands_in_for}"
    return Listing(name, summary, runtime, tested_on)


def describe_target(name: str) -> str:
    """Give a target's settings, rules and passes, as `canon targets NAME` prints them."""
    target = choose_target(Options(target=name))
    settings = target.settings.model_dump(mode="json") if isinstance(target.settings, Settings) else {}
    sections = {
        "Settings, with their defaults": [(key, json.dumps(value)) for key, value in settings.items()],
        "Profile": [row for own in target.profiles for row in _profile_rows(own.profile)],
        "Rules": [(rule.name, _dated(rule.reason, rule.seen_on)) for rule in target.rules],
        "Passes, in order": [(step.name, _dated(step.summary, step.seen_on)) for step in target.passes],
    }
    width = max(len(key) for rows in sections.values() for key, _ in rows) + 2
    return "\n\n".join(
        f"{title}:\n{indent(format_rows(rows, width), '  ')}" for title, rows in sections.items() if rows
    )


def _profile_rows(profile: Profile) -> list[tuple[str, str]]:
    ops = ("lacks", profile.lacks) if profile.lacks is not None else ("has", sorted({*profile.has, *profile.ops}))
    faults = [(each.name, _dated(f"{', '.join(each.ops)} {each.reason}", each.seen_on)) for each in profile.faults]
    return [(ops[0], " ".join(ops[1])), ("bridges", " ".join(profile.bridges)), *faults]


def _dated(reason: str, seen_on: str) -> str:
    return f"{reason} (seen on {seen_on})" if seen_on else reason
