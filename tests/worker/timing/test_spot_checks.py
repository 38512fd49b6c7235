"""Which rounds of timed calls get a spot check, and what follows from the times that the referee observed."""

import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kerneljudge_worker.exceptions import Refusal
from kerneljudge_worker.timing.spot_checks import SpotChecks

SEEDS = st.integers(0, 1000)
CALLS = st.integers(1, 8)


def checked_rounds(seed, calls, claimed_us, spot_check_us, *, rounds=3, needed=True):
    """Return, for each round of a case, whether it got a spot check."""
    checks, due = SpotChecks(random.Random(seed), needed=needed), []
    while checks.needs_more or len(due) < rounds:
        due.append(checks.is_due())
        checks.add_round([claimed_us] * calls, [spot_check_us] * calls if due[-1] else [])
    return due


@given(SEEDS, CALLS, st.floats(1, 1e7), st.floats(0, 1))
def test_a_true_claim_is_checked_and_stands_however_late_the_referee_wakes(seed, calls, call_us, awake):
    due = checked_rounds(seed, calls, call_us, awake * (call_us + 15))
    assert (len(due), any(due)) == (3, True)


@given(SEEDS, CALLS, st.floats(60, 1e7))
def test_a_halved_claim_is_refused_even_if_sampling_would_stop_at_once(seed, calls, call_us):
    with pytest.raises(Refusal, match=f"reported {call_us / 2:,.1f} µs for calls that took {call_us:,.1f}"):
        checked_rounds(seed, calls, call_us / 2, call_us, rounds=1)


def test_a_few_late_flags_bring_more_spot_checks_and_no_dispute():
    checks = SpotChecks(random.Random(0), needed=True)
    for spot_check_us in [2000, 2000, 2000, 101, 101, 101, 101]:
        assert checks.needs_more
        checks.add_round([100], [spot_check_us])
    assert not checks.needs_more


def test_any_round_may_get_a_spot_check_and_most_get_none():
    cases = [checked_rounds(seed, 8, 100, 101, rounds=12) for seed in range(200)]
    assert all(10 < sum(rounds) < 120 for rounds in zip(*cases, strict=True))


def test_there_are_no_spot_checks_where_the_time_is_taken_from_outside_anyway():
    assert checked_rounds(0, 1, 100, 900, rounds=50, needed=False) == [False] * 50
