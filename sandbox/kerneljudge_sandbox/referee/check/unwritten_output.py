"""Detection of a reference that returns memory which it has not written."""

import torch

from kerneljudge_sandbox.referee.expected_call import ExpectedCall
from kerneljudge_sandbox.referee.reference import ProblemFault, Reference
from kerneljudge_sandbox.runtime.guarded_memory import HUGE_BYTE, NAN_BYTE, PoisonedMemory


def check_outputs_are_written(reference: Reference, call: ExpectedCall) -> None:
    """Raise `ProblemFault` if the outputs of the reference's latest call depend on its empty tensors.

    Those must have been filled with `NAN_BYTE`. If an output may hold that, the call is repeated with a
    second byte.
    """
    if not any(_poisoned(output).any() for output in call.expected):
        return
    with PoisonedMemory(HUGE_BYTE):
        repeated = reference.repeat(call.spec, call.copy_inputs(), call.state, "same")
    again = repeated.outputs if repeated else []
    for number, (first, second) in enumerate(zip(call.expected, again, strict=False)):
        if first.shape == second.shape and (count := int((_poisoned(first) & ~_poisoned(second)).sum())):
            raise ProblemFault(
                f"The reference returns uninitialised memory in {count:,} elements of output {number}, so no "
                "answer can be right. Start from torch.zeros, or return only the part that is written."
            )


def _poisoned(output: torch.Tensor) -> torch.Tensor:
    """A flat mask of the elements that are NaN, or whose bytes are all `NAN_BYTE`."""
    if output.is_floating_point() or output.is_complex():
        return output.isnan().reshape(-1)
    data = output.reshape(-1).contiguous().view(torch.uint8).view(-1, output.element_size())
    return (data == NAN_BYTE).all(1)
