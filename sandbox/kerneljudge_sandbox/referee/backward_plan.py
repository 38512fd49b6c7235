"""What a case's backward pass differentiates, and its secret upstream gradients."""

from dataclasses import dataclass
from typing import Self

import torch

from kerneljudge_sandbox.ipc.call_spec import Backward, CallSpec
from kerneljudge_sandbox.referee.module_state import restore_state, save_state
from kerneljudge_sandbox.referee.reference import DrawnInputs, ProblemFault, Reference, attributing_to_problem
from kerneljudge_sandbox.runtime.calls import prepare_call
from kerneljudge_sandbox.runtime.gradients import trainable_parameters


@dataclass(frozen=True)
class BackwardPlan:
    """The backward pass of every call in one case."""

    backward: Backward
    upstream_forms: list[tuple[torch.Size, torch.dtype]]

    @classmethod
    def of(cls, reference: Reference, draw: DrawnInputs, seed: int) -> Self:
        """Find out from one forward pass which outputs have a gradient. The reference keeps its state."""
        spec = CallSpec(
            arguments=draw.arguments,
            inputs=[],
            outputs=[],
            seed=seed,
            written=draw.written,
            requires_grad=draw.requires_grad,
            output_names=reference.output_names,
        )
        state = save_state(reference.callee)
        call = prepare_call(reference.callee, spec, [tensor.clone() for tensor in draw.tensors])
        with attributing_to_problem("its reference"), torch.enable_grad():
            outputs = reference.call_alone(call)
        restore_state(reference.callee, state)
        forms = {
            number: (output.shape, output.dtype)
            for number, output in enumerate(outputs)
            if isinstance(output, torch.Tensor) and output.requires_grad
        }
        parameters = list(trainable_parameters(reference.callee))
        if not forms or not (parameters or draw.requires_grad):
            raise ProblemFault("The reference has no backward pass: none of its outputs requires a gradient.")
        return cls(Backward(outputs=list(forms), parameters=parameters), list(forms.values()))

    def draw_upstream(self, seed: int, device: str) -> list[torch.Tensor]:
        """A standard normal gradient for each output that has one."""
        generator = torch.Generator(device).manual_seed(seed)
        return [
            torch.randn(
                shape, generator=generator, device=device, dtype=dtype if dtype.itemsize > 1 else None
            ).to(dtype)
            for shape, dtype in self.upstream_forms
        ]
