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
from kerneljudge_sandbox.referee.check.high_precision import is_only_noise
from kerneljudge_sandbox.referee.chunks import ValueStats, chunks, real, same_bytes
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
    precise = _precise_outputs(generator, call)
    disagreement, shortcuts = _disagreement(generator, call), _try_shortcuts(generator, call)
    return CaseFindings(
        disagreement=disagreement,
        shortcuts=shortcuts,
        rounding_used=_rounding_used(call, precise),
        error_allowed=_error_allowed(generator, call),
        only_noise=bool(precise) and all(map(is_only_noise, call.expected, precise)),
        written_in_place=generator.written_in_place,
        constant_weights=[weight.name for weight in generator.reference.constants],
        fixed_inputs=_fixed_inputs(generator, call),
        sets_seed=generator.reference.seeds.is_seeded_by_problem,
        inexact_integers=_inexact_integers(generator, call),
    )


def _disagreement(generator: CaseGenerator, call: ExpectedCall) -> str | None:
    """How a second run of the reference differs from the first, or None if it passes."""
    restore_state(generator.reference.callee, call.state)
    again = generator.reference.run(call.spec, call.copy_inputs())
    if not call.has_shapes(again):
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


def _precise_outputs(generator: CaseGenerator, call: ExpectedCall) -> list[torch.Tensor]:
    """The reference's outputs in fp64, or an empty list if they cannot be compared with its usual ones."""
    if generator.uses_checker:
        return []
    exact = generator.reference.repeat(call.spec, call.copy_inputs(), call.state, "float64")
    return [] if exact is None or exact.is_random or not call.has_shapes(exact.outputs) else exact.outputs


def _rounding_used(call: ExpectedCall, precise: list[torch.Tensor]) -> float | None:
    """The share of the tolerance that the reference's own rounding uses, if that can be measured."""
    outputs = zip(call.expected, precise, call.tolerances, strict=False)
    used = [
        compare(own.to(true.dtype), true, tolerance, describe=False).tolerance_used
        for own, true, tolerance in outputs
        if real(own).is_floating_point()
    ]
    return max(used, default=0) if precise else None


def _fixed_inputs(generator: CaseGenerator, call: ExpectedCall) -> list[int]:
    """The floating inputs that are the same in another call, unless they are there to be written."""
    pairs = zip(call.copy_inputs(), call.inputs, generator.draw_inputs().inputs, strict=False)
    return [
        number
        for number, (tensor, first, second) in enumerate(pairs)
        if tensor.is_floating_point()
        and len(first)
        and number not in call.writable
        and same_bytes(first, second)
    ]


def _inexact_integers(generator: CaseGenerator, call: ExpectedCall) -> list[int]:
    """The integer outputs that may differ under a tolerance which was declared for all outputs at once."""
    if generator.uses_checker or isinstance(generator.problem_spec.problem.tolerance, list):
        return []
    return [
        number
        for number, (output, tolerance) in enumerate(zip(call.expected, call.tolerances, strict=True))
        if not real(output).is_floating_point()
        and tolerance.atol + tolerance.rtol * ValueStats(chunks(output)).largest >= 1
    ]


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
    if outputs is None or not call.has_shapes(outputs):
        return False
    return not any(found.mismatch for found in generator.compare_outputs(call, outputs))
