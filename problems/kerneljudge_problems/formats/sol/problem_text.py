"""Writing the problem file for a Definition and its Workloads. Each workload becomes a case."""

import ast
import json
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from kerneljudge.errors import KernelJudgeError
from kerneljudge.models.cases import Parameters
from kerneljudge_problems.declaration import WORKLOAD, WorkloadTolerance
from kerneljudge_problems.formats.sol import input_rules, stored_tensors
from kerneljudge_problems.formats.sol.input_rules import VARIED_NORMS, InputCode, random_input
from kerneljudge_problems.formats.sol.schema import (
    Benchmark,
    Definition,
    PublishedTolerance,
    Workload,
    sizes_of,
    validate,
)

_RESERVED_NAMES = {"torch", "int", WORKLOAD, VARIED_NORMS}
_MOE_MATCHED_SHARE = 0.95


class ProblemWriter:
    """The writer of one problem's file. `published` has each workload's JSON, by its place in its file."""

    def __init__(
        self, benchmark: Benchmark, definition: Definition, published: dict[str, Any], roots: Sequence[Path]
    ) -> None:
        self._benchmark = benchmark
        self._definition = definition
        self._published = list(map(json.dumps, published.values()))
        self._roots = roots
        self._workloads: list[Workload] = []
        self._inputs: list[dict[str, InputCode]] = []
        self._elements: list[int] = []
        self._stored: dict[str, str] = {}
        self.missing_files: list[str] = []
        """The paths of the safetensors files that were not found."""
        for where, value in published.items():
            try:
                self._add(validate(Workload, value, where))
            except (ValueError, OSError) as error:
                raise KernelJudgeError(f"{where}: {error}.") from None

    def write(self) -> str:
        """Returns the file's text."""
        get_inputs = self._get_inputs()
        helpers = input_rules.HELPERS | stored_tensors.HELPERS
        modules = ["base64", "functools", "zlib"] if "_stored(" in get_inputs else []
        fields = "".join(f"    {name}={value},\n" for name, value in self._declaration().items())
        parts = [
            repr(self._description()),
            "".join(f"import {name}\n" for name in [*modules, "torch", "reference as _reference"]),
            "from kerneljudge_problems import HiddenCase, Problem, WorkloadTolerance",
            f"PROBLEM = Problem(\n{fields})",
            self._entry(),
            get_inputs,
            *(text for name, text in helpers.items() if f"{name}(" in get_inputs),
        ]
        return "\n\n\n".join(part.strip() for part in parts) + "\n"

    def _add(self, workload: Workload) -> None:
        axes = self._definition.resolve_axes(workload.axes)
        if (
            taken := _RESERVED_NAMES & {*axes, *workload.scalars}
            or {"torch"} & self._definition.inputs.keys()
        ):
            raise ValueError(f"the name {min(taken)} is reserved")
        if clashes := [name for name, value in workload.scalars.items() if axes.get(name, value) != value]:
            raise ValueError(f"{clashes[0]} is both an axis and a scalar, with two values")
        shapes = {name: sizes_of(spec, axes) for name, spec in self._definition.inputs.items()}
        self._inputs.append({name: self._input(workload, name, sizes) for name, sizes in shapes.items()})
        self._elements.append(sum(map(math.prod, shapes.values())))
        self._workloads.append(workload)

    def _input(self, workload: Workload, name: str, sizes: list[int]) -> InputCode:
        source, spec = workload.source_of(name), self._definition.inputs[name]
        if source.type == "random":
            return random_input(self._definition, name, sizes, self._benchmark)
        if source.type == "scalar":
            if source.value is None:
                raise ValueError(f"the scalar {name} has no value")
            return InputCode(name)
        if source.type == "custom":
            if self._definition.custom_inputs_entrypoint is None:
                raise ValueError(f"{name} is custom, and the definition has no custom_inputs_entrypoint")
            return InputCode(f"_custom[{name!r}]")
        if (text := stored_tensors.stored_text(source, spec, sizes, self._roots)) is None:
            self.missing_files.append(source.path)
        else:
            self._stored[f"{len(self._workloads)}/{name}"] = text
        shape = (str(int(size)) if size.isdecimal() else size for size in spec.shape or [])
        return InputCode(f"_stored({', '.join([WORKLOAD, repr(name), spec.torch_dtype, *shape])})")

    def _description(self) -> str:
        definition = self._definition
        lines = [" ".join((definition.description or "").split()) or definition.name]
        for title, specs in (("Inputs", definition.inputs), ("Outputs", definition.outputs)):
            lines.append(f"\n{title}:")
            for name, spec in specs.items():
                shape = "number" if spec.shape is None else f"[{', '.join(spec.shape)}]"
                lines.append(f"- `{name}`: {spec.dtype} {shape}. {spec.description or ''}".rstrip())
        return "\n".join(lines)

    def _declaration(self) -> dict[str, str]:
        """Returns the text of each argument of `Problem`."""
        definition = self._definition
        cases: list[Parameters] = [
            {WORKLOAD: n, **w.axes, **w.scalars} for n, w in enumerate(self._workloads)
        ]
        hidden = "[]"
        if any(VARIED_NORMS in code.text for inputs in self._inputs for code in inputs.values()):
            smallest = cases[self._elements.index(min(self._elements))] | {VARIED_NORMS: True}
            hidden = f"[HiddenCase(label='other weights and biases in the norms', parameters={smallest!r})]"
        literals = {
            "entry": "run",
            "cases": cases,
            "needs_gpu": "cuda" in definition.reference and "is_available" not in definition.reference,
            "unvaried_arguments": [
                position
                for position, name in enumerate(definition.inputs)
                if not all(inputs[name].may_be_varied for inputs in self._inputs)
            ],
            "output_names": list(definition.outputs),
            "zeroed_destinations": self._benchmark == "sol",
            "modules": {"reference": definition.reference},
            "origin": {
                "benchmark": self._benchmark,
                "definition": definition.name,
                "workloads": self._published,
            },
            "stored_tensors": self._stored,
        }
        tolerances = (self._tolerance(one).model_dump(exclude_defaults=True) for one in self._workloads)
        calls = (", ".join(f"{key}={value!r}" for key, value in one.items()) for one in tolerances)
        return {
            "workload_tolerances": f"[{', '.join(f'WorkloadTolerance({call})' for call in calls)}]",
            "hidden_cases": hidden,
            **{name: repr(value) for name, value in literals.items()},
        }

    def _tolerance(self, workload: Workload) -> WorkloadTolerance:
        if self._benchmark == "flashinfer":
            share = _MOE_MATCHED_SHARE if self._definition.op_type == "moe" else 1
            return WorkloadTolerance(rule="flashinfer", matched_share=share)
        given = workload.tolerance or PublishedTolerance()
        return WorkloadTolerance(
            rtol=given.max_rtol,
            atol=given.max_atol,
            matched_share=given.required_matched_ratio,
            max_error=given.max_error_cap,
            allows_minus_infinity=given.allow_negative_inf,
        )

    def _entry(self) -> str:
        arguments, outputs = ", ".join(self._definition.inputs), self._definition.outputs
        if all(spec.shape for spec in outputs.values()):
            return f"def run({arguments}):\n    return _reference.run({arguments})"
        # An output may be a Python number, and only the definition knows its type.
        dtypes = ", ".join(f"{name!r}: {spec.torch_dtype}" for name, spec in outputs.items())
        return f"""
def run({arguments}):
    _found, _dtypes = _reference.run({arguments}), {{{dtypes}}}
    if not isinstance(_found, dict):
        _found = dict(zip(_dtypes, _found if isinstance(_found, tuple | list) else [_found]))
    return [torch.as_tensor(_found[_name], dtype=_dtype) for _name, _dtype in _dtypes.items()]
"""

    def _get_inputs(self) -> str:
        axes, workloads = self._definition.axes, self._workloads
        given = list(dict.fromkeys(name for one in workloads for name in [*one.axes, *one.scalars]))
        always = [name for name in given if all(name in one.axes or name in one.scalars for one in workloads)]
        optional = [
            f"{name}={axes[name].value if name in axes else None}" for name in given if name not in always
        ]
        lines = [
            f"{name} = {axis.value}"
            for name, axis in axes.items()
            if axis.type == "const" and name not in given
        ]
        lines += [
            f"{name} = int({ast.unparse(ast.parse(str(axis.expression).strip(), mode='eval'))})"
            for name, axis in axes.items()
            if axis.type == "expr"
        ]
        inputs = [f"    {self._in_any_workload(name)},  # {name}" for name in self._definition.inputs]
        if any("_custom[" in line for line in inputs):
            values = ", ".join(f"{name!r}: {name}" for name in dict.fromkeys([*axes, *given]))
            function = self._definition.custom_inputs_entrypoint
            lines.append(f"_custom = _reference.{function}({{{values}}}, torch.empty(0).device)")
        optional += [f"{VARIED_NORMS}=False"] * any(VARIED_NORMS in line for line in inputs)
        header = f"def get_inputs({', '.join([WORKLOAD, *always, *optional])}):"
        return "\n    ".join([header, *lines, "return [", *inputs, "]"])

    def _in_any_workload(self, name: str) -> str:
        """Returns the expression for an input, which chooses by the workload if they differ in it."""
        numbers: dict[str, list[int]] = {}
        for number, inputs in enumerate(self._inputs):
            numbers.setdefault(inputs[name].text, []).append(number)
        *others, last = numbers
        return "".join(f"({text}) if {WORKLOAD} in {numbers[text]} else " for text in others) + last
