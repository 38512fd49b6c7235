"""The fields of a Definition and a Workload that the import uses, and the reading of their JSON."""

import ast
import json
import keyword
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import (
    AfterValidator,
    Field,
    FiniteFloat,
    NonNegativeFloat,
    NonNegativeInt,
    ValidationError,
    model_validator,
)

from kerneljudge.errors import KernelJudgeError
from kerneljudge.models.base import Model
from kerneljudge_problems.arithmetic import calculate
from kerneljudge_problems.parser import parse

M = TypeVar("M", bound=Model)
Benchmark = Literal["sol", "flashinfer"]
Dtype = Literal[
    "float64",
    "float32",
    "float16",
    "bfloat16",
    "float8_e4m3fn",
    "float8_e5m2",
    "float4_e2m1",
    "float4_e2m1fn_x2",
    "int64",
    "int32",
    "int16",
    "int8",
    "bool",
]


def _check_name(name: str) -> str:
    """Names become Python's in the problem's file, where ours start with an underscore."""
    if not (name.isascii() and name.isidentifier()) or keyword.iskeyword(name) or name.startswith("_"):
        raise ValueError("must be a Python name that starts with a letter")
    return name


Name = Annotated[str, AfterValidator(_check_name)]


class Axis(Model):
    """A size, which is constant, given by each workload, or computed from other sizes."""

    type: Literal["const", "var", "expr"]
    value: NonNegativeInt | None = None
    expression: str | None = Field(default=None, max_length=1000)


class TensorSpec(Model):
    """An input or an output. With no shape, it is a Python number."""

    shape: list[str] | None
    dtype: Dtype
    description: str | None = None

    @property
    def torch_dtype(self) -> str:
        return "torch.float4_e2m1fn_x2" if self.dtype.startswith("float4") else f"torch.{self.dtype}"


class Definition(Model):
    """A problem without its workloads. The order of `inputs` and `outputs` is that of the arguments."""

    name: str
    op_type: str | None = None
    description: str | None = None
    axes: dict[Name, Axis]
    inputs: dict[Name, TensorSpec]
    outputs: dict[str, TensorSpec] = Field(min_length=1)
    reference: str
    custom_inputs_entrypoint: Name | None = None

    @model_validator(mode="after")
    def _has_inputs_in_order(self) -> Self:
        """A tool that sorts a file's keys would otherwise swap the reference's arguments unnoticed."""
        try:
            functions = [node for node in parse(self.reference).body if isinstance(node, ast.FunctionDef)]
        except (SyntaxError, RecursionError) as error:
            raise ValueError(f"the reference is not Python: {error}") from None
        names = [argument.arg for one in functions if one.name == "run" for argument in one.args.args]
        if sorted(names) == sorted(self.inputs) and names != list(self.inputs):
            raise ValueError(f"the inputs must be in the order of run's parameters: {', '.join(names)}")
        return self

    def resolve_axes(self, given: Mapping[str, int]) -> dict[str, int]:
        """Returns every axis's value in a workload that gives those. Raises ValueError if one has none."""
        values = {name: axis.value for name, axis in self.axes.items() if axis.value is not None} | dict(
            given
        )
        for name, axis in self.axes.items():
            if axis.type == "expr":
                values[name] = _whole_value(name, axis.expression or "", values)
            elif name not in values:
                raise ValueError(f"the axis {name} has no value")
        for name, spec in (self.inputs | self.outputs).items():
            if unknown := [size for size in spec.shape or [] if size not in values and not size.isdecimal()]:
                raise ValueError(f"the shape of {name} has {unknown[0]!r}, which is no axis")
        return values


class InputSource(Model):
    """Where a workload takes one input from."""

    type: Literal["random", "scalar", "safetensors", "custom"]
    value: bool | int | FiniteFloat | None = None
    path: str = ""
    tensor_key: str = ""


class PublishedTolerance(Model):
    """A SOL-ExecBench workload's tolerance. Like its harness, this ignores `required_match_ratio`."""

    max_atol: NonNegativeFloat = 0.01
    max_rtol: NonNegativeFloat = 0.01
    required_matched_ratio: float = Field(default=0.99, ge=0, le=1)
    max_error_cap: NonNegativeFloat | None = None
    allow_negative_inf: bool = False


class Workload(Model):
    """The sizes and the inputs of one case."""

    uuid: str
    axes: dict[Name, NonNegativeInt]
    inputs: dict[Name, InputSource] = {}
    tolerance: PublishedTolerance | None = None

    @property
    def scalars(self) -> dict[str, bool | int | float]:
        return {
            name: s.value for name, s in self.inputs.items() if s.type == "scalar" and s.value is not None
        }

    def source_of(self, name: str) -> InputSource:
        return self.inputs.get(name, InputSource(type="random"))


def sizes_of(spec: TensorSpec, axes: Mapping[str, int]) -> list[int]:
    """Returns a tensor's shape, given the values of the axes."""
    return [int(size) if size.isdecimal() else axes[size] for size in spec.shape or []]


def parse_json(text: str, where: object) -> Any:
    """Returns the value of a JSON text, or raises an error that names `where`."""
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise KernelJudgeError(f"{where} is not JSON: {error}.") from None


def validate(model: type[M], value: object, where: object) -> M:
    """Returns the value as that model, or raises an error that names `where` and the first faulty field."""
    try:
        return model.model_validate(value)
    except ValidationError as error:
        first = error.errors()[0]
        place = f"{where}, {'.'.join(map(str, first['loc']))}" if first["loc"] else where
        raise KernelJudgeError(f"{place}: {first['msg'].removeprefix('Value error, ')}.") from None


def _whole_value(name: str, expression: str, values: Mapping[str, int]) -> int:
    def value_of(node: ast.expr) -> float:
        match node:
            case ast.Constant(value=int() | float() as number):
                return float(number)
            case ast.Name(id=axis) if axis in values:
                return float(values[axis])
            case ast.UnaryOp(op=ast.UAdd() | ast.USub() as sign, operand=operand):
                return -value_of(operand) if isinstance(sign, ast.USub) else value_of(operand)
            case ast.BinOp(op=op, left=left, right=right):
                return calculate(op, value_of(left), value_of(right))
        raise SyntaxError

    try:
        value = float(value_of(ast.parse(expression.strip(), mode="eval").body))
    except (SyntaxError, ArithmeticError, TypeError, RecursionError):
        raise ValueError(f"the axis {name} is not arithmetic on numbers and earlier axes") from None
    if not value.is_integer() or value < 0:
        raise ValueError(f"the axis {name} is {value:g}, which is no size")
    return int(value)
