"""Drawing each call's inputs and working out its right outputs."""

import hmac
import itertools
from collections import defaultdict
from dataclasses import replace

import torch

from kerneljudge.models.results import Device
from kerneljudge_problems import Tolerance
from kerneljudge_sandbox.ipc.candidate_messages import Call, Construct
from kerneljudge_sandbox.ipc.referee_messages import BeginCase, CaseBegun, LoadProblem, PrepareCalls, Variant
from kerneljudge_sandbox.referee.check.compare import Comparison, compare
from kerneljudge_sandbox.referee.check.constant_output import Constancy
from kerneljudge_sandbox.referee.check.tolerance import ToleranceRule, flat_tolerance
from kerneljudge_sandbox.referee.chunks import Spread, chunks, real
from kerneljudge_sandbox.referee.expected_call import ExpectedCall, Layout, arranged, bytes_of, copies
from kerneljudge_sandbox.referee.input_variants import Change, apply, variations
from kerneljudge_sandbox.referee.module_state import restore_state, save_state
from kerneljudge_sandbox.referee.reference import ProblemFault, Reference
from kerneljudge_sandbox.referee.shared_buffers import SharedBuffers
from kerneljudge_sandbox.referee.timing.baselines import Baselines
from kerneljudge_sandbox.runtime.arena import as_tensor
from kerneljudge_sandbox.runtime.arguments import dtype_name, unpack
from kerneljudge_sandbox.runtime.timers import Timer
from kerneljudge_sandbox.runtime.weights import weights_of

_HEADROOM = 16


class CaseGenerator:
    def __init__(self, terms: LoadProblem, device: Device, timer: Timer) -> None:
        self.terms = terms
        self.reference = Reference(terms, device, timer)
        self.uses_checker = self.reference.has_checker and terms.checks == "strict"
        """Whether the problem's own function judges the outputs."""
        self._timer = timer
        self._draws = itertools.count()
        self._has_tried_checker = False
        self._begin(BeginCase(parameters={}))

    def begin_case(self, case: BeginCase, table: SharedBuffers) -> CaseBegun:
        self._begin(case)
        reference, seed, constructor = self.reference, self._next_seed(), None
        arguments = reference.begin_case(case.parameters, seed)
        weights = weights_of(reference.callee)
        if arguments is not None:
            (packed, tensors), shared = arguments, weights if case.share_weights else {}
            slots = table.lay_tensors([*tensors, *shared.values()])
            constructor = Construct(
                arguments=packed,
                seed=seed,
                dtype=dtype_name(reference.dtype) if reference.dtype else None,
                inputs=slots[: len(tensors)],
                weights=dict(zip(shared, slots[len(tensors) :], strict=True)),
                shares=table.new_shares(),
            )
        return CaseBegun(
            constructor=constructor,
            has_weights=bool(weights),
            flops=reference.figure("flops"),
            bytes_moved=reference.figure("bytes_moved"),
        )

    def deal(self, deal: PrepareCalls, layout: Layout) -> tuple[list[ExpectedCall], dict[str, list[float]]]:
        """The hands, and if they are timed each baseline's times."""
        hands, baselines_us = [], defaultdict(list)
        for variant in deal.variants:
            hand, reference_us = self._play(layout, variant, timed=deal.run_mode == "timed")
            outputs = [layout.place(tensor) for tensor in hand.expected]
            hands.append(replace(hand, call=hand.call.model_copy(update={"outputs": outputs})))
            self._try_checker(hand)
            self.constancy.observe(hands[-1])
            if deal.run_mode == "timed":
                for name, time_us in self.baselines.time(hand, reference_us).items():
                    baselines_us[name].append(time_us)
        return hands, {name: baselines_us[name] for name in self.baselines.names if name in baselines_us}

    def judge(self, hand: ExpectedCall, outputs: list[torch.Tensor]) -> list[Comparison]:
        """One for each output, or one in all from the problem's own checker."""
        comparisons = list(map(compare, outputs, hand.expected, hand.tolerances))
        if not self.uses_checker:
            return comparisons
        largest = max(found.max_abs_error for found in comparisons)
        return [Comparison(largest, 0, self._complaint(hand, outputs))]

    def _try_checker(self, hand: ExpectedCall) -> None:
        """Before it sees a submission's outputs. After that, whatever it raises counts against those."""
        if self.uses_checker and not self._has_tried_checker:
            self._has_tried_checker = True
            if complaint := self._complaint(hand, hand.expected):
                raise ProblemFault(f"The problem's checker refuses its own reference: {complaint}")

    def _complaint(self, hand: ExpectedCall, outputs: list[torch.Tensor]) -> str | None:
        arguments = unpack(hand.call.arguments, copies(hand.inputs, hand.call))
        return self.reference.complaint(arguments, [output.clone() for output in outputs])

    def _begin(self, case: BeginCase) -> None:
        self._case = case
        self._yardstick = ToleranceRule(self.terms.problem)
        self._not_finite = 0
        self._has_tried_checker = False
        self._unvaried: list[int] = []
        self.constancy = Constancy()
        self.baselines = Baselines(self.reference, self.terms, self._timer)

    def _draw(self, layout: Layout, seed: int) -> ExpectedCall:
        """A hand that has only its inputs so far."""
        draw = self.reference.draw(seed)
        tensors = [arranged(tensor, self._case.arrangement) for tensor in draw.tensors]
        slots = [layout.place(tensor) for tensor in tensors]
        # Cloned, since a problem may hand out the same storage again or fill it anew.
        inputs = [bytes_of(tensor, slot).clone() for tensor, slot in zip(tensors, slots, strict=True)]
        self._unvaried = draw.unvaried
        call = Call(
            arguments=draw.arguments,
            inputs=slots,
            outputs=[],
            seed=self._next_seed(),
            written=draw.written,
            any_precision=self.uses_checker,
        )
        return ExpectedCall(
            call, "given", inputs, [], [], set(draw.writable), save_state(self.reference.callee)
        )

    def _play(self, layout: Layout, variant: Variant, *, timed: bool) -> tuple[ExpectedCall, float]:
        """In the first way of that style which the reference can take, or else as drawn."""
        seed, start_bytes = self._next_seed(), layout.used_bytes
        drawn = self._draw(layout, seed)
        for changes in self._variations(drawn, variant):
            if played := self._play_changed(replace(drawn, variant=variant), changes, timed=timed):
                return played
            restore_state(self.reference.callee, drawn.state)
            layout.used_bytes = start_bytes
            drawn = self._draw(layout, seed)  # Keeping the unchanged inputs would take their memory again.
        hand, spreads, time_us = self._run(drawn, timed=timed)
        self._not_finite = max(self._not_finite, sum(spread.not_finite for spread in spreads))
        return self._with_tolerances(hand, spreads), time_us

    def _play_changed(
        self, drawn: ExpectedCall, changes: dict[int, Change], *, timed: bool
    ) -> tuple[ExpectedCall, float] | None:
        for number, change in changes.items():
            apply(change, drawn.inputs[number].view(getattr(torch, drawn.call.inputs[number].dtype)))
        try:
            hand, spreads, time_us = self._run(drawn, timed=timed)
        except ProblemFault:
            self._timer.synchronise()  # Raises if an assertion on the GPU has broken the context.
            return None
        return (self._with_tolerances(hand, spreads), time_us) if self._stays_finite(hand, spreads) else None

    def _variations(self, drawn: ExpectedCall, variant: Variant) -> list[dict[int, Change]]:
        if variant == "given":
            return []
        tensors = {
            number: as_tensor(data, slot)
            for number, (data, slot) in enumerate(zip(drawn.inputs, drawn.call.inputs, strict=True))
            if number not in self._unvaried
        }
        return list(variations(variant, tensors, self._next_seed()))

    def _run(self, hand: ExpectedCall, *, timed: bool) -> tuple[ExpectedCall, list[Spread], float]:
        tensors = copies(hand.inputs, hand.call)
        versions = [tensor._version for tensor in tensors]
        outputs, time_us = self.reference.run(hand.call, tensors, timed=timed)
        changed = {number for number, tensor in enumerate(tensors) if tensor._version != versions[number]}
        del tensors  # Their memory can then hold the outputs' copies.
        expected = [output.clone(memory_format=torch.contiguous_format) for output in outputs]
        del outputs
        spreads = [Spread(chunks(output)) for output in expected]
        writable = hand.writable | changed | set(hand.call.written)
        return replace(hand, expected=expected, writable=writable), spreads, time_us

    def _stays_finite(self, hand: ExpectedCall, spreads: list[Spread]) -> bool:
        """With room to spare, for a kernel's partial sums."""
        return sum(spread.not_finite for spread in spreads) <= self._not_finite and all(
            spread.largest < torch.finfo(output.dtype).max / _HEADROOM
            for output, spread in zip(hand.expected, spreads, strict=True)
            if output.is_floating_point()
        )

    def _with_tolerances(self, hand: ExpectedCall, spreads: list[Spread]) -> ExpectedCall:
        def tolerance(number: int, output: torch.Tensor) -> Tolerance:
            if self.terms.checks == "kernelbench":
                return flat_tolerance(self.reference.dtype or real(output).dtype)
            return self._yardstick.tolerance(
                number,
                output,
                spreads[number].rms,
                given=hand.variant == "given",
                is_cast=self.reference.is_cast,
            )

        return replace(hand, tolerances=list(itertools.starmap(tolerance, enumerate(hand.expected))))

    def _next_seed(self) -> int:
        """Keyed hashes of a counter: those that the candidate is told say nothing about the others."""
        digest = hmac.digest(self.terms.seed.encode(), str(next(self._draws)).encode(), "sha256")
        return int.from_bytes(digest[:8]) >> 1
