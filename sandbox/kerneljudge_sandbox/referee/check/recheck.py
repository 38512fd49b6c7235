"""The re-check, which is made before a submission is refused for its values.

The reference's output is only one of its right answers. It runs again for others: first more precisely, and
then with noise in its inputs.
"""

import itertools
import time
from collections.abc import Iterator
from dataclasses import dataclass

import torch

from kerneljudge_sandbox.referee.check.compare import Comparison, compare
from kerneljudge_sandbox.referee.check.high_precision import allow_for_rounding, is_only_noise, nearer_answer
from kerneljudge_sandbox.referee.check.instability import UnstableFloats, UnstableIntegers, wrong_elements
from kerneljudge_sandbox.referee.check.tolerance import HALF, OutputTolerance
from kerneljudge_sandbox.referee.chunks import real
from kerneljudge_sandbox.referee.expected_call import ExpectedCall
from kerneljudge_sandbox.referee.input_noise import InputNoise
from kerneljudge_sandbox.referee.reference import Reference, RunPrecision

_RUNS_BEFORE_EACH_COMPARISON = (4, 4, 8, 16, 32, 64, 128)
_USUAL_RUNS = 64  # More are made only for a rare way to break a tie.
_MAX_NOISY_S = 60
_MAX_NOISY_CALL_BYTES = 4 << 30
# The noisy runs stop early if many elements are still wrong, and the latest runs have explained few of them.
_FEW_ELEMENTS = 64
_FEW_SHARE = 0.01
_STILL_WRONG_SHARE = 0.75


@dataclass(frozen=True)
class Recheck:
    """The result of the re-check of one call."""

    comparisons: list[Comparison]
    only_noise: bool
    """Whether an output of the reference is nothing but its rounding error."""


@dataclass
class _FailedOutput:
    """An output that has failed, and what it is now compared with."""

    number: int
    actual: torch.Tensor
    answer: torch.Tensor
    tolerance: OutputTolerance
    passes: bool = False

    def compare_with(self, answer: torch.Tensor) -> None:
        self.answer = answer
        self.passes = not compare(self.actual, answer, self.tolerance, describe=False).mismatch


def recheck(
    reference: Reference, call: ExpectedCall, actual: list[torch.Tensor], first: list[Comparison]
) -> Recheck:
    """Compare again the outputs that failed in `first`."""
    failed = [
        _FailedOutput(number, actual[number], call.expected[number], call.tolerances[number])
        for number, comparison in enumerate(first)
        if comparison.mismatch
    ]
    only_noise = False
    precisions: list[RunPrecision] = ["no_tf32", "float64"] if actual[0].is_cuda else ["float64"]
    for precision in precisions:
        if outputs := [output for output in failed if not output.passes]:
            only_noise |= _try_higher_precision(reference, call, outputs, precision)
    if (outputs := [output for output in failed if not output.passes]) and (
        call.arena_bytes <= _MAX_NOISY_CALL_BYTES
    ):
        _try_noisy_inputs(reference, call, outputs)
    comparisons = list(first)
    for output in failed:
        comparisons[output.number] = compare(output.actual, output.answer, output.tolerance)
    return Recheck(comparisons, only_noise)


def _try_higher_precision(
    reference: Reference, call: ExpectedCall, outputs: list[_FailedOutput], precision: RunPrecision
) -> bool:
    """Compare the outputs with a more precise run. Returns whether the reference gives only noise."""
    repeated = reference.repeat(call.spec, call.copy_inputs(), call.state, precision)
    if repeated is None or not call.has_shapes(repeated.outputs):
        return False
    only_noise = False
    for output in outputs:
        expected = call.expected[output.number]
        precise = repeated.outputs[output.number].to(expected.dtype)
        given, random = call.variant == "given", repeated.is_random
        has_cancelled = call.tolerances[output.number].least_scale > 0  # It is usually larger.
        only_noise |= given and not random and not has_cancelled and is_only_noise(expected, precise)
        widened = allow_for_rounding(
            call.tolerances[output.number], expected, precise, given=given, random=random
        )
        output.tolerance = max(output.tolerance, widened, key=lambda found: (found.rtol, found.atol))
        output.compare_with(nearer_answer(output.actual, output.answer, precise))
    return only_noise


def _try_noisy_inputs(reference: Reference, call: ExpectedCall, outputs: list[_FailedOutput]) -> None:
    """Compare the outputs with more and more noisy runs, while that may still excuse them."""
    is_coarse = reference.allows_tf32 or any(tolerance.scale_tol >= HALF for tolerance in call.tolerances)
    has_coarse_input = any(slot.dtype in ("float16", "bfloat16") for slot in call.spec.inputs)
    unstable = [_instability_of(output, call, is_coarse=is_coarse or has_coarse_input) for output in outputs]
    if not all(found.may_be_excused for found in unstable):
        return
    runs, wrong_before = _noisy_runs(reference, call, is_coarse=is_coarse), None
    for count in _RUNS_BEFORE_EACH_COMPARISON:
        pairs = [
            (output, found) for output, found in zip(outputs, unstable, strict=True) if not output.passes
        ]
        if count >= _USUAL_RUNS and not all(found.needs_more_runs for _, found in pairs):
            return
        has_run = False
        for answers in itertools.islice(runs, count):
            has_run = True
            for output, found in pairs:
                found.add(answers[output.number])
        for output, found in pairs if has_run else []:
            output.compare_with(found.nearest_answer())
        if not has_run or all(output.passes for output in outputs):
            return
        wrong = sum(int(wrong_elements(o.actual, o.answer, o.tolerance).sum()) for o in outputs)
        are_many = wrong > max(_FEW_ELEMENTS, _FEW_SHARE * sum(output.actual.numel() for output in outputs))
        if are_many and wrong_before is not None and wrong > _STILL_WRONG_SHARE * wrong_before:
            return
        wrong_before = wrong


def _instability_of(
    output: _FailedOutput, call: ExpectedCall, *, is_coarse: bool
) -> UnstableFloats | UnstableIntegers:
    compared = output.actual, output.answer, output.tolerance
    if not real(output.answer).is_floating_point():
        return UnstableIntegers(*compared)
    return UnstableFloats(*compared, given=call.variant == "given", is_coarse=is_coarse)


def _noisy_runs(reference: Reference, call: ExpectedCall, *, is_coarse: bool) -> Iterator[list[torch.Tensor]]:
    """The reference's outputs for the call, each time with other noise in its inputs."""
    noise, deadline = InputNoise(call, reference.device, is_coarse=is_coarse), time.monotonic() + _MAX_NOISY_S
    for _ in range(sum(_RUNS_BEFORE_EACH_COMPARISON)):
        if noise.changes_nothing or time.monotonic() > deadline:
            return
        repeated = reference.repeat(call.spec, noise.noisy_inputs(), call.state, "same")
        if repeated is not None and call.has_shapes(repeated.outputs):
            yield repeated.outputs
