"""Draw random models, have Paddle save and run them, and compare canon's answers with Paddle's."""

import argparse
import os
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

from canon.errors import CanonError
from tests.differential.worker import Worker, WorkerDied
from tests.support.cases import check_case

ROOT = Path(__file__).resolve().parents[2]
ENGINES = ("onnx", "numpy")
OUTCOMES = ("pass", "refused", "mismatch", "crashed")


def parse_arguments():
    parser = argparse.ArgumentParser(prog="python -m tests.differential", description=__doc__)
    parser.add_argument("--paddle-python", action="append", default=[], help="a Python that has Paddle")
    parser.add_argument("--draws", type=int, default=5000, help="cases in all, shared among the Pythons")
    parser.add_argument("--family", action="append", default=[], help="only this family")
    parser.add_argument("--op", action="append", default=[], help="only this op")
    parser.add_argument("--seed", type=int, default=0, help="the first seed")
    parser.add_argument("--opset", type=int)
    parser.add_argument("--keep", type=Path, metavar="DIR", help="write the cases here, and leave them")
    parser.add_argument("--reuse", action="store_true", help="do not draw again what DIR already holds")
    args = parser.parse_args()
    if args.reuse and not args.keep:
        parser.error("--reuse needs --keep")
    if not args.paddle_python and not args.reuse:
        parser.error("give --paddle-python, or --keep DIR --reuse to compare cases drawn before")
    return args


def generate(folder, args):
    options = [f"--seed={args.seed}", *["--reuse"] * args.reuse]
    options += [f"--family={family}" for family in args.family] + [f"--op={op}" for op in args.op]
    environment = os.environ | {"PYTHONPATH": str(ROOT), "OMP_NUM_THREADS": "1"}
    generators = []
    for i, python in enumerate(args.paddle_python):
        share = len(range(i, args.draws, len(args.paddle_python)))
        command = [python, "-m", "tests.differential.generate", folder, f"--draws={share}", *options]
        generators.append(subprocess.Popen(command, env=environment))
    statuses = [generator.wait() for generator in generators]
    if any(statuses):
        sys.exit("A generator stopped short of its share of the draws: see its output above.")


def find_cases(folder, args):
    cases = sorted(spec.parent for spec in folder.glob("*/*/case.json"))
    return [
        case
        for case in cases
        if (not args.family or case.parent.name in args.family)
        and (not args.op or case.name.partition(".")[0] in args.op)
    ]


def judge(case, engine, opset):
    try:
        check_case(case, engine, opset)
    except CanonError as error:
        return "refused", str(error)
    except AssertionError as error:
        return "mismatch", str(error)
    except Exception as error:
        return "crashed", f"{type(error).__name__}: {error}"
    return "pass", ""


def compare(cases, engine, opset):
    counts = Counter()
    with Worker(judge) as worker:
        for case in cases:
            try:
                outcome, detail = worker(case, engine, opset)
            except WorkerDied as death:
                outcome, detail = "crashed", str(death)
            counts[outcome] += 1
            if outcome != "pass":
                detail = " ".join(detail.split())[:300]
                print(f"{outcome:8} {engine:5} {case.parent.name}/{case.name}: {detail}", flush=True)
    return counts


def main():
    args = parse_arguments()
    with tempfile.TemporaryDirectory() as scratch:
        folder = args.keep or Path(scratch)
        generate(folder, args)
        cases = find_cases(folder, args)
        if not cases:
            sys.exit(f"{folder} holds no case of that family and op.")
        results = {engine: compare(cases, engine, args.opset) for engine in ENGINES}
    for engine, counts in results.items():
        print(f"{engine}: {len(cases)} cases,", ", ".join(f"{counts[each]} {each}" for each in OUTCOMES))
    return int(any(counts["mismatch"] or counts["crashed"] for counts in results.values()))


if __name__ == "__main__":
    sys.exit(main())
