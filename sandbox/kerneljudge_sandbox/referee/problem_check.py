"""The check of a problem itself: how well a case tells right from wrong.

It uses only the reference and some shortcuts, which are answers that take no work.
"""

import bisect
from collections.abc import Callable
from typing import get_args

import torch

from kerneljudge_problems.check_report import CaseFindings, Shortcut, ShortcutOutcome
from kerneljudge_sandbox.ipc.referee_messages import VARIANTS, InspectCase, Variant
from kerneljudge_sandbox.referee.case_generator import CaseGenerator
from kerneljudge_sandbox.referee.check.compare import compare
from kerneljudge_sandbox.referee.chunks import chunks
from kerneljudge_sandbox.referee.expected_call import ExpectedCall
from kerneljudge_sandbox.referee.module_state import restore_state
from kerneljudge_sandbox.referee.timing.baselines import Baselines

_ShortcutOutputs = Callable[[ExpectedCall], list[torch.Tensor] | None]
"""A function that gives a shortcut's outputs for a call, or None if it has none of the right shapes."""

_ERRORS = [digit / 10**power for power in range(7, 0, -1) for digit in (1, 2, 5)]
_GIVEN_CALLS = 3


def inspect_case(generator: CaseGenerator, instruction: InspectCase) -> CaseFindings:
    call = generator.prepare_call("given")
    if instruction.with_baselines:
        Baselines(generator.reference, generator.problem_spec).warm_up(call)
    return CaseFindings(
        disagreement=_disagreement(generator, call),
        shortcuts=_try_shortcuts(generator, call),
        rounding_used=_rounding_used(generator, call),
        error_allowed=_error_allowed(generator, call),
    )


def _disagreement(generator: CaseGenerator, call: ExpectedCall) -> str | None:
    """How a second run of the reference differs from the first, or None if it passes."""
    restore_state(generator.reference.callee, call.state)
    again = generator.reference.run(call.spec, call.copy_inputs())
    if _shapes(again) != _shapes(call.expected):
        return "The shapes differ."
    return next((found.mismatch for found in generator.compare_outputs(call, again) if found.mismatch), None)


def _try_shortcuts(generator: CaseGenerator, first: ExpectedCall) -> dict[Shortcut, ShortcutOutcome]:
    """For each shortcut, whether it fails, fails only on the input variants, or passes."""
    passing = _shortcuts(first)
    outcomes: dict[Shortcut, ShortcutOutcome] = dict.fromkeys(get_args(Shortcut), "fails")
    stages: list[tuple[ShortcutOutcome, list[Variant]]] = [
        ("needs_variants", ["given"] * _GIVEN_CALLS),
        ("passes", list(VARIANTS)),
    ]
    for outcome, variants in stages:
        for variant in variants:
            if passing:
                call = generator.prepare_call(variant)
                passing = [
                    (name, answer) for name, answer in passing if _passes(generator, call, answer(call))
                ]
        outcomes.update((name, outcome) for name, _ in passing)
    return outcomes


def _shortcuts(first: ExpectedCall) -> list[tuple[Shortcut, _ShortcutOutputs]]:
    def means(call: ExpectedCall) -> list[torch.Tensor]:
        pairs = zip(first.expected, call.expected, strict=False)
        return [torch.full_like(now, float(then.float().mean().nan_to_num())) for then, now in pairs]

    return [
        ("zeros", lambda call: list(map(torch.zeros_like, call.expected))),
        ("constant", lambda _: first.expected),
        ("constant", means),
        *(("identity", _inputs_from(start)) for start in range(len(first.inputs))),
    ]


def _inputs_from(start: int) -> _ShortcutOutputs:
    """The shortcut that returns, for each output in turn, the next input of its shape from `start` on."""

    def answer(call: ExpectedCall) -> list[torch.Tensor] | None:
        inputs, outputs = iter(call.copy_inputs()[start:]), []
        for expected in call.expected:
            if (alike := next((given for given in inputs if given.shape == expected.shape), None)) is None:
                return None
            outputs.append(alike.to(expected.dtype))
        return outputs

    return answer


def _rounding_used(generator: CaseGenerator, call: ExpectedCall) -> float | None:
    """The share of the tolerance that the reference's own rounding uses, if that can be measured."""
    if generator.uses_checker:
        return None
    exact = generator.reference.run_precisely(call.spec, call.copy_inputs(), call.state, in_float64=True)
    if exact is None or exact.is_random or _shapes(exact.outputs) != _shapes(call.expected):
        return None
    return max(
        (
            compare(own.to(true.dtype), true, allowed).tolerance_used
            for expected, truth, allowed in zip(call.expected, exact.outputs, call.tolerances, strict=True)
            for own, true in zip(chunks(expected), chunks(truth), strict=True)
        ),
        default=0,
    )


def _error_allowed(generator: CaseGenerator, call: ExpectedCall) -> float:
    """The largest of `_ERRORS` by which all outputs can be off, relatively, and still pass."""

    def fails(error: float) -> bool:
        scaled = [_times(output, 1 + error) for output in call.expected]
        return not _passes(generator, call, scaled)

    if not any(output.is_floating_point() for output in call.expected):
        return 0
    return [0, *_ERRORS][bisect.bisect_left(_ERRORS, True, key=fails)]


def _times(output: torch.Tensor, factor: float) -> torch.Tensor:
    if not output.is_floating_point():
        return output
    return ((output.float() if output.element_size() == 1 else output) * factor).to(output.dtype)


def _passes(generator: CaseGenerator, call: ExpectedCall, outputs: list[torch.Tensor] | None) -> bool:
    if outputs is None or _shapes(outputs) != _shapes(call.expected):
        return False
    return not any(found.mismatch for found in generator.compare_outputs(call, outputs))


def _shapes(tensors: list[torch.Tensor]) -> list[torch.Size]:
    return [tensor.shape for tensor in tensors]
