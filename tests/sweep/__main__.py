"""Take cases through a target and its real runtime, and list those that do not give the model's answer.

    python -m tests.sweep mnn                         # every single-op case, at fixed sizes
    python -m tests.sweep mnn --only 'pool*' --dynamic
    python -m tests.sweep mnn --cases CASES/real

A case's model is Paddle's or an ONNX file. The exit status is 1 if a case crashed canon, or gave a file that is broken
or wrong, or is Paddle's and was refused though refused/TARGET.txt does not list it.
"""

import argparse
import json
import os
import pkgutil
import random
import runpy
import sys
import tempfile
from collections import Counter
from fnmatch import fnmatchcase
from pathlib import Path

from tests.support.cases import unpack_single_ops
from tests.sweep.judging import OUTCOMES, Judge
from tests.sweep.refusals import unexpected

RESTORED = Path(tempfile.gettempdir()) / "canon-cases"


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("target")
    add("--cases", nargs="+", type=Path, help="cases, or folders of them [default: the single-op cases]")
    add("--only", nargs="+", default=["*"], metavar="PATTERN", help="names of cases, such as 'conv2d*.pir'")
    add("--skip", nargs="+", default=[], metavar="PATTERN")
    add("--share", type=float, default=1.0, help="take this share of the cases, chosen by --seed")
    add("--seed", type=int, default=0)
    add("--dynamic", action="store_true", help="keep the sizes as they were saved")
    add("--options", type=json.loads, default={}, metavar="JSON", help="further arguments of canon.convert")
    add("--patience", type=float, default=120, metavar="SECONDS", help="for a runtime to load or run one file")
    add("--runtime", type=pkgutil.resolve_name, metavar="MODULE:CLASS", help="another adapter than the target's own")
    add("--refusals", action="store_true", help="list the refused cases too")
    add("--passes", action="store_true", help="list the cases that pass too")
    add("--json", type=Path, help="also write every outcome here")
    return parser.parse_args()


def choose_cases(folders, arguments):
    def matches(case, patterns):
        return any(fnmatchcase(case.name, pattern) for pattern in patterns)

    cases = sorted(spec.parent for folder in folders for spec in folder.rglob("case.json"))
    cases = [case for case in cases if matches(case, arguments.only) and not matches(case, arguments.skip)]
    return sorted(random.Random(arguments.seed).sample(cases, round(arguments.share * len(cases))))


def model_of(case):
    """Large weights may be stored as a recipe, whose reader lies beside the folders of cases."""
    if not any((case / "model").glob("*.recipe.npz")):
        return case / "model"
    return runpy.run_path(str(case.resolve().parents[2] / "tools" / "recipe.py"))["restore"](case, RESTORED)


def is_onnx(case):
    return json.loads((case / "case.json").read_bytes())["format"] == "onnx"


def print_outcome(outcome, name, detail):
    print(f"{outcome:8} {name}: {' '.join(detail.split()):.600}".rstrip(": "), flush=True)


def main():
    os.environ.setdefault("CANON_THREADS", "1")
    arguments, results, held_to_list = parse_arguments(), {}, {}
    is_shown = {"pass": arguments.passes, "refused": arguments.refusals}
    with tempfile.TemporaryDirectory() as scratch:
        cases = choose_cases(arguments.cases or [unpack_single_ops(Path(scratch))], arguments)
        if not cases:
            sys.exit("no cases found")
        settings = {"dynamic": arguments.dynamic, "patience": arguments.patience, **arguments.options}
        with Judge(arguments.target, runtime=arguments.runtime, **settings) as judge:
            for case in cases:
                name = judge.name_of(case)
                outcome, detail = results[name] = judge(case, model_of(case))
                if outcome != "refused" or not is_onnx(case):  # ONNX cases are other people's, and change.
                    held_to_list[name] = outcome, detail
                if is_shown.get(outcome, True):
                    print_outcome(outcome, name, detail.replace(f"{case}/", ""))
    if arguments.json:
        arguments.json.write_text(json.dumps(results, indent=1), encoding="utf-8")
    counts = Counter(outcome for outcome, _ in results.values())
    share = 100 * counts["pass"] / len(cases)
    print(f"{arguments.target}: {share:.1f}% of {len(cases)}:", ", ".join(f"{counts[o]} {o}" for o in OUTCOMES))
    failed = unexpected(arguments.target, held_to_list)
    for name, (outcome, detail) in failed.items():
        if outcome == "refused":
            print_outcome("unlisted", name, detail)
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())
