"""Finds the if/else that a legacy program spells as two `conditional_block` ops and some `select_input` ops.

Taken one by one they mean the same, so this only makes the graph plainer and its types exact.
"""

from __future__ import annotations

from canon.importers.paddle.program import IF, Statement, Variable


def pair_branches(statements: list[Statement]) -> list[Statement]:
    result: list[Statement] = []
    rest = statements[::-1]
    while rest:
        statement = rest.pop()
        result.append(statement)
        if statement.op == IF and len(rest) >= 2 and _is_else(statement, rest[-1], rest[-2]):
            result.append(rest.pop())
            statement.blocks[1] = rest.pop().blocks[0]
            result += _absorb_selections(statement, rest)
    return result


def _reads(statement: Statement, slot: str | int) -> list[Variable]:
    return [variable for name, variable in statement.reads if name == slot]


def _writes(statement: Statement) -> list[Variable]:
    return [variable for _, variable in statement.writes]


def _is_else(first: Statement, negation: Statement, second: Statement) -> bool:
    if negation.op != "legacy.logical_not" or second.op != IF or _reads(second, 0) != _writes(negation):
        return False
    conditions = {*_reads(first, 0), *_writes(negation)}
    undisturbed = conditions.isdisjoint([*first.blocks[0].writes(), *second.blocks[0].writes()])
    unread = set(_writes(negation)).isdisjoint(second.blocks[0].reads())
    return _reads(negation, "X") == _reads(first, 0) and undisturbed and unread


def _absorb_selections(branch: Statement, rest: list[Statement]) -> list[Statement]:
    """Make each selection that follows a result of the branch. Give the statements that were passed over."""
    passed: list[Statement] = []
    masks: list[Variable] = []
    touched: set[Variable] = set()
    while rest and not rest[-1].blocks:
        statement = rest.pop()
        options, outputs = _reads(statement, "X"), _writes(statement)
        selects = statement.op == "legacy.select_input" and len(options) == 2 and len(outputs) == 1
        if selects and masks and _reads(statement, "Mask") == masks and touched.isdisjoint(options + outputs):
            branch.blocks[0].results.append(options[1])
            branch.blocks[1].results.append(options[0])
            branch.writes.append((len(branch.writes), outputs[0]))
            touched.update(outputs)
            continue
        passed.append(statement)
        if statement.op == "legacy.cast" and options == _reads(branch, 0) and not masks:
            masks = outputs
        elif not {*masks, *_reads(branch, 0)}.isdisjoint(outputs):
            break
        touched.update(outputs, (variable for _, variable in statement.reads))
    return passed
