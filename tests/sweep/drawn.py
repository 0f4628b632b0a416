"""Take random graphs through a target and its real runtime, and list those that depart from the interpreter.

python -m tests.sweep.drawn mnn --count 20               # that many draws of each primitive
python -m tests.sweep.drawn mnn --only Chain --count 500  # chains of several ops

Each seed is drawn twice: as usual, and at the edges (see edges.py).
"""

import argparse
import itertools
import json
import os
import pkgutil
import sys
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np

import canon
from canon.pipeline.stages import compile_graph
from tests.primitives.test_properties import PRIMITIVES, one_op_graph
from tests.support.sampling import SAMPLERS, Const, Draw
from tests.sweep.chains import chain_graph
from tests.sweep.edges import edge_graph
from tests.sweep.judging import OUTCOMES, Judge, Run

KINDS = {primitive.__name__: primitive for primitive in PRIMITIVES if primitive.deterministic} | {"Chain": None}
TOLERANCES = {2: 4e-3, 4: 1e-4, 8: 1e-9}


def draw_graph(kind, seed):
    """Give a graph and the feeds of its runs. Odd seeds have dynamic sizes."""
    draw, dynamic = Draw(seed), seed % 2
    if kind == "Chain":
        return chain_graph(draw, dynamic)
    op, first, *others = SAMPLERS[KINDS[kind]](draw, KINDS[kind])
    if seed % 4 > 1:  # Runtimes have other kernels for constant operands.
        others = [operand if isinstance(operand, Const) else Const(operand) for operand in others]
    graph, _, feeds = one_op_graph(op, [first, *others], dynamic)
    return graph, [feeds]


def draw_edge(kind, seed):
    return edge_graph(KINDS[kind], seed)


DRAWS = {"usual": draw_graph, "edge": draw_edge}


def judge_graph(judge, graph, runs):
    """Give the outcome, and the reason for it. For a run that is only feeds, the interpreter has the answer."""
    group = [run if isinstance(run, Run) else Run(run, canon.run(graph, run)) for run in runs]
    widths = [array.itemsize for array in map(np.asarray, group[0][1]) if array.dtype.kind == "f"]
    tolerance = TOLERANCES[min(widths, default=8)]
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, f"model{judge.suffix}")
        try:
            done = compile_graph(graph.clone(), canon.Options(**judge.options), first="prepared")
            done.target.write(done.graph, done.fit, path)
        except canon.CanonError as error:
            return "refused", str(error)
        except Exception as error:
            return "crashed", f"{type(error).__name__}: {error}"
        return judge.failure(path, group, {"rtol": tolerance, "atol": tolerance}) or ("pass", "")


def judge_graphs(judge, graphs):
    """Judge {name: (graph, runs)}, and give the outcomes by the names that the list of refusals has."""
    return {judge.name_of(name): judge_graph(judge, *drawn) for name, drawn in graphs.items()}


def main():
    os.environ.setdefault("CANON_THREADS", "1")
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("target")
    add("--only", nargs="+", choices=KINDS, default=list(KINDS), metavar="KIND", help="primitives, or Chain")
    add("--draws", nargs="+", choices=DRAWS, default=list(DRAWS))
    add("--count", type=int, default=12)
    add("--seed", type=int, default=0, help="the first one")
    add("--options", type=json.loads, default={}, metavar="JSON", help="further arguments of canon.convert")
    add("--runtime", type=pkgutil.resolve_name, metavar="MODULE:CLASS", help="another adapter than the target's own")
    add("--refusals", action="store_true", help="list the refused graphs too")
    arguments, counts = parser.parse_args(), Counter()
    with Judge(arguments.target, patience=30, runtime=arguments.runtime, **arguments.options) as judge:
        seeds = range(arguments.seed, arguments.seed + arguments.count)
        for kind, how, seed in itertools.product(arguments.only, arguments.draws, seeds):
            graph, runs = DRAWS[how](kind, seed)
            outcome, detail = judge_graph(judge, graph, runs)
            counts[outcome] += 1
            if outcome != "pass" and (outcome != "refused" or arguments.refusals):
                print(f"{outcome:8} {kind} {how} {seed}: {' '.join(detail.split()):.600}\n{graph}", flush=True)
    print(f"{arguments.target}:", ", ".join(f"{counts[outcome]} {outcome}" for outcome in OUTCOMES))
    return int(counts["pass"] + counts["refused"] < counts.total())


if __name__ == "__main__":
    sys.exit(main())
