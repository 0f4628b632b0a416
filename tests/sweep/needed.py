"""Shows that a runtime still needs each of its target's workarounds: with one switched off, its witness fails.

    python -m tests.sweep.needed mnn    # look for the witnesses that witnesses/mnn.toml lacks, and add them

A witness is one of:

    "ops/pool2d.max.pir"                a single-op case, with " dynamic" after it to keep its saved sizes
    "draw_edge Conv 3"                  a draw of drawn.py
    "tests.targets.faults:FAULTS round" an entry (function, *arrays) of a table
    "tests.targets.test_mnn:wide_sum"   a function, of any words after it, that gives a graph and its runs

or a table with that as `case`, and with the `options` of canon.convert, the `runtime` adapter or the `environment`
that it needs. A bug that not every machine shows also names the `processor`'s flag, or the `releases` that have it.
"""

import argparse
import itertools
import json
import os
import pkgutil
import tempfile
from collections import Counter
from dataclasses import replace
from pathlib import Path

from canon.legalization.rules import Rules
from canon.legalization.settings import read_toml
from canon.patterns.rewriting import Declined
from tests.support.cases import unpack_single_ops
from tests.sweep import drawn
from tests.sweep.judging import Judge
from tests.targets import faults

WITNESSES = Path(__file__).with_name("witnesses")
RIGHT = ("pass", "refused")


def witnesses_of(target):
    path = WITNESSES / f"{target}.toml"
    table = read_toml(path) if path.exists() else {}
    return {name: {"case": entry} if isinstance(entry, str) else entry for name, entry in table.items()}


def outcome(judge, target, case, single_ops):
    """Judge a witness on this twin of the judge's target."""
    judge.options = {key: value for key, value in judge.options.items() if key != "target_options"} | {"target": target}
    head, _, rest = case.partition(" ")
    if head.startswith("draw_"):
        kind, seed = rest.split()
        return drawn.judge_graph(judge, *getattr(drawn, head)(kind, int(seed)))
    if ":" not in head:
        judge.dynamic = rest == "dynamic"
        return judge(single_ops / head)
    found = pkgutil.resolve_name(head)
    if callable(found):
        return drawn.judge_graph(judge, *(found(rest) if rest else found()))
    graph, feeds = faults.traced(*found[rest])
    return drawn.judge_graph(judge, graph, [feeds])


def _candidates(single_ops):
    for table in ("FAULTS", "LOOPS_AND_SETS"):
        yield from (f"tests.targets.faults:{table} {name}" for name in getattr(faults, table))
    for seed, draw, kind in itertools.product(range(6), ("draw_graph", "draw_edge"), drawn.KINDS):
        yield f"{draw} {kind} {seed}"
    for case in sorted(spec.parent for spec in single_ops.glob("*/*.pir/case.json")):
        yield from (f"{case.parent.name}/{case.name}{suffix}" for suffix in ("", " dynamic"))
    yield from (f"draw_graph Chain {seed}" for seed in range(6, 200))


def _watched(target, fired):
    """Give a twin that adds to `fired` each workaround that may have had an effect."""

    def watching(name, function):
        def call(*arguments):
            result = function(*arguments)
            if result is not None and result is not False and not isinstance(result, Declined):
                fired.add(name)
            return result

        return call

    def watched_rule(rule):
        if rule.condition:
            return replace(rule, condition=watching(rule.name, rule.condition))
        cures = [replace(cure, function=watching(rule.name, cure.function)) for cure in rule.cures]
        return replace(rule, cures=cures, spelling=rule.spelling and watching(rule.name, rule.spelling))

    def watched_pass(step):
        def run(work):
            before = set(work.graph.throughout())
            step.run(work)
            if work.fit.illegal or set(work.graph.throughout()) != before:
                fired.add(step.name)

        return replace(step, run=run)

    def note_faults(work):
        reasons = " ".join([*work.fit.bridged.values(), *work.fit.illegal.values()])
        fired.update(fault.name for own in target.profiles for fault in own.profile.faults if fault.reason in reasons)

    passes = [*map(watched_pass, target.passes), replace(target.passes[-1], run=note_faults, seen_on="")]
    return target.replace(rules=Rules(*map(watched_rule, target.rules)), passes=passes)


class _Unrun(Judge):
    """Converts, and gives the file's bytes in place of running it."""

    def failure(self, path, group, spec):
        return "pass", [file.read_bytes() for file in sorted(path.parent.iterdir())]


def search(name, single_ops, most_tries):
    """Yield each workaround that lacks a witness, with the first case that is one."""
    with Judge(name, patience=20) as judge, _Unrun(name) as unrun:
        target, fired, tries = judge.target, set(), Counter()
        wanted = {workaround.name for workaround in target.workarounds} - set(witnesses_of(name))
        watched = _watched(target, fired)
        for case in itertools.takewhile(lambda _: wanted, _candidates(single_ops)):
            fired.clear()
            usual = outcome(unrun, watched, case, single_ops)
            for workaround in sorted(wanted & fired):
                without = target.without(workaround)
                if tries[workaround] == most_tries or outcome(unrun, without, case, single_ops) == usual:
                    continue
                tries[workaround] += 1
                fails = outcome(judge, without, case, single_ops)[0] in ("wrong", "broken")
                if fails and outcome(judge, target, case, single_ops)[0] in RIGHT:
                    wanted.remove(workaround)
                    yield workaround, case
        for workaround in sorted(wanted):
            print(f"no witness for {workaround}, in {tries[workaround]} tries")


def main():
    os.environ.setdefault("CANON_THREADS", "1")
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("target")
    parser.add_argument("--tries", type=int, default=30, help="how many files to run for one workaround")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for workaround, case in search(arguments.target, unpack_single_ops(Path(scratch)), arguments.tries):
            with (WITNESSES / f"{arguments.target}.toml").open("a", encoding="utf-8") as file:
                print(f"{workaround} = {json.dumps(case)}", file=file)
            print(f"{workaround}: {case}", flush=True)


if __name__ == "__main__":
    main()
