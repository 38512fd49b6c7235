"""The check that a submission's own kernels matter: without them, its outputs must be wrong."""

from kerneljudge_sandbox.ipc.referee_messages import Variant
from kerneljudge_worker.exceptions import Refusal
from kerneljudge_worker.rounds.case_record import CaseRecord
from kerneljudge_worker.rounds.runner import RoundRunner, SkippedCall

_PATIENCE_S = 10  # For each case. Host code may wait for ever for the result of a skipped kernel.


def case_that_needs_no_own_kernel(rounds: RoundRunner, records: list[CaseRecord]) -> CaseRecord | None:
    """Return a case whose outputs are right with the submission's own kernels skipped, if there is one.

    The candidate is of no use afterwards. Any failure of it shows only that it needs its kernels.
    """
    rounds.candidate.stop_keeping_reports()
    try:
        with rounds.device_handle.budgets.running_for(_PATIENCE_S):
            rounds.candidate.skip_own_kernels()
        for record in reversed(records):  # The last one may still be constructed.
            with rounds.device_handle.budgets.running_for(_PATIENCE_S):
                if not record.degenerate and _needs_no_own_kernel(rounds, record):
                    return record
    except Refusal:
        pass
    return None


def _needs_no_own_kernel(rounds: RoundRunner, record: CaseRecord) -> bool:
    """Try all of the case's inputs, since a clamp, say, may have nothing to do on the problem's own."""
    if not rounds.is_current(record):
        rounds.construct(record)
    variants: list[Variant] = ["given", *record.variants]
    return all(_call_without_own_kernels(rounds, record, variant).shows_no_need for variant in variants)


def _call_without_own_kernels(rounds: RoundRunner, record: CaseRecord, variant: Variant) -> SkippedCall:
    """Make the call, and repeat it with a new module if an own kernel ran all the same.

    That happens in a CUDA graph, which a new module may capture again. It also happens when a thread that is
    not Python's launches a kernel that no profile has shown before.
    """
    if (call := rounds.run_without_own_kernels(variant)).has_own_kernel:
        rounds.construct(record)
        call = rounds.run_without_own_kernels(variant)
    return call
