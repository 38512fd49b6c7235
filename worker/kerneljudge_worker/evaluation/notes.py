"""The notes of an accepted result: how the submission treats equal calls, NaN and infinity.

The calls behind them come after all that could refuse it, and are forgotten if anything goes wrong in them.
"""

from kerneljudge_sandbox.ipc.referee_messages import ExtraCall, NextExtraCall, Note
from kerneljudge_worker.exceptions import ExtraCallsFailed, Refusal
from kerneljudge_worker.rounds.case_record import CaseRecord
from kerneljudge_worker.rounds.referee_proxy import RefereeFailure
from kerneljudge_worker.rounds.runner import RoundRunner

_QUICK_CALL_US = 10_000
_PATIENCE_S = 3  # Beyond what the problem itself needs.
_EXTRA_CALLS = 2
# They are fixed, since the submission has seen the hidden cases and could put anything into a figure.
_TEXTS: dict[Note, str] = {
    "unrepeatable": (
        "Two calls with equal inputs gave different bits. Atomic additions of floats do that, as do races."
    ),
    "hides_nan": (
        "With NaN and infinity among the inputs, some outputs are finite where the reference's are not. "
        "fmaxf, tl.maximum and comparisons drop a NaN."
    ),
    "spreads_nan": (
        "With NaN and infinity among the inputs, some outputs are not finite where the reference's are. "
        "Multiplying by a mask does that, and so does subtracting one infinity from another."
    ),
}
_FAILS_ON_NAN = (
    "With NaN and infinity among the inputs, the submission fails or hangs, and the reference does not."
)


def are_quick_to_find(record: CaseRecord) -> bool:
    """Whether a few more calls of the case cost next to nothing."""
    return record.call_us + record.reference_us <= _QUICK_CALL_US


def find_notes(rounds: RoundRunner, record: CaseRecord) -> list[str]:
    """Make the extra calls for a case. Raises `ExtraCallsFailed` if either process fails meanwhile."""
    calls = 0
    rounds.candidate.stop_keeping_reports()
    try:
        with rounds.device_handle.budgets.running_for(_PATIENCE_S + 3 * record.first_call_s):
            if not (is_current := rounds.is_current(record)):
                rounds.construct(record)
            if not (is_current and rounds.can_repeat_call):
                rounds.run_unchecked(record, "plain")
            while (extra := rounds.referee.ask(NextExtraCall(), ExtraCall)).run and calls < _EXTRA_CALLS:
                calls += 1
                rounds.candidate.run(extra.run, [], rounds.referee.check_is_alive)
    except Refusal as refusal:
        raise ExtraCallsFailed(str(refusal), [_FAILS_ON_NAN] * (calls == _EXTRA_CALLS)) from None
    except RefereeFailure as failure:
        raise ExtraCallsFailed(str(failure), []) from None
    return [text for note, text in _TEXTS.items() if note in extra.notes]
