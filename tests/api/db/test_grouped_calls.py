"""Writes that arrive together share a transaction."""

import asyncio

from kerneljudge_api.db.grouped_calls import GroupedCalls


def run_together(*calls, after_commit=list):
    """Makes each call of (step, item, order) at once. Returns the outcomes, and each transaction's steps."""
    transactions = []

    async def write(change):
        transactions.append(tx := [])
        outcomes = change(tx)
        after_commit()
        return outcomes

    async def run_all():
        grouped = GroupedCalls(write)
        waiting = (grouped.add(step, item, order=order) for step, item, order in calls)
        return await asyncio.gather(*waiting, return_exceptions=True)

    return asyncio.run(run_all()), transactions


def double(tx, numbers):
    tx.append(("double", numbers))
    return [2 * number for number in numbers]


def invert(tx, numbers):
    tx.append(("invert", numbers))
    return [1 / number for number in numbers]


def test_each_step_runs_once_and_in_order_and_each_caller_gets_its_own_outcome():
    outcomes, transactions = run_together((double, 1, 1), (invert, 4, 0), (double, 3, 1))
    assert (outcomes, transactions) == ([2, 0.25, 6], [[("invert", [4]), ("double", [1, 3])]])


def test_an_item_that_fails_does_not_fail_the_others():
    (first, failed, last), _ = run_together((invert, 2, 0), (invert, 0, 0), (double, 3, 0))
    assert (first, type(failed), last) == (0.5, ZeroDivisionError, 6)


def test_nothing_is_run_again_after_an_error_that_came_after_the_commit():
    outcomes, transactions = run_together((double, 1, 0), (double, 2, 0), after_commit=lambda: 1 / 0)
    assert (list(map(type, outcomes)), transactions) == ([ZeroDivisionError] * 2, [[("double", [1, 2])]])
