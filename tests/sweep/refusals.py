"""What each target may refuse. A sweep fails on any other refusal, so that no model stops converting unnoticed.

The lists are in `refused/`, one name a line. With `CANON_RECORD_REFUSALS=1`, a sweep or a test brings its own names up
to date there.
"""

import os
from pathlib import Path

_LISTS = Path(__file__).with_name("refused")


def unexpected(target, outcomes):
    """Give those of {name: (outcome, reason)} that did not pass, but for the refusals that are listed."""
    path = _LISTS / f"{target}.txt"
    listed = set(path.read_text(encoding="utf-8").splitlines()) if path.exists() else set()
    refused = {name for name, (outcome, _) in outcomes.items() if outcome == "refused"}
    if os.environ.get("CANON_RECORD_REFUSALS"):
        listed = listed - set(outcomes) | refused
        path.write_text("".join(f"{name}\n" for name in sorted(listed)), encoding="utf-8")
    return {name: found for name, found in outcomes.items() if found[0] != "pass" and name not in refused & listed}
