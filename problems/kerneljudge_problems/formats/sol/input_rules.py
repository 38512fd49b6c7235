"""The code that draws a random input.

SOL-ExecBench chooses the distribution by an input's name and description, and its tolerances assume that.
"""

import re
from typing import NamedTuple

from kerneljudge_problems.formats.sol.schema import Benchmark, Definition, TensorSpec

VARIED_NORMS = "varied_norms"
"""The parameter with which a hidden case replaces a norm's ones and zeros, which hide a missing weight."""

HELPERS = {
    "_random_fp4": """
def _random_fp4(shape):
    values = torch.randn(shape)
    codes = torch.bucketize(values.abs(), torch.tensor([0.25, 0.75, 1.25, 1.75, 2.5, 3.5, 5.0]))
    codes = (codes + 8 * (values < 0)).to(torch.uint8)
    return (codes[..., 0::2] | codes[..., 1::2] << 4).view(torch.float4_e2m1fn_x2)
"""
}
"""The functions that the code may call, by name."""

_FORM = "({shape}, dtype={dtype})"
_NORMAL = f"torch.randn{_FORM}"
_SOFTMAX = "torch.randn({shape}).softmax(-1).to({dtype})"
_ZERO_OR_ONE = "torch.randint(2, {shape}).to({dtype})"
_CAUSAL_MASK = "torch.full({shape}, torch.finfo({dtype}).min, dtype={dtype}).triu(1)"
_UNIFORM = f"torch.empty{_FORM}.uniform_"
_ANGLES = "torch.randn({shape}).clamp(-torch.pi, torch.pi)"
_BINARY_WORDS = ("binary", "{0, 1}", "0 or 1", "1.0 for valid", "0.0 for masked")
_BY_NAME = {
    r".*norm\d*_weight": f"{_UNIFORM}(0.5, 1.5) if {VARIED_NORMS} else torch.ones{_FORM}",
    r".*norm\d*_bias": f"{_UNIFORM}(-0.5, 0.5) if {VARIED_NORMS} else torch.zeros{_FORM}",
    r"(x|text|aspect_ratio|drop|attention)_mask": _ZERO_OR_ONE,
    r"cos|cos_cached|rope_cos": _ANGLES + ".cos().to({dtype})",
    r"sin|sin_cached|rope_sin": _ANGLES + ".sin().to({dtype})",
    r"(.*_)?(rstd|std|var)\d*|variance\d*|.*_variance": _NORMAL + ".abs() + 0.1",
    r"A": _UNIFORM + "(-1, -0.001)",
    r"A_log": _UNIFORM + "(-5, -1)",
    r"g": _UNIFORM + "(-5, 0)",
    r"A_cumsum": _UNIFORM + "(-0.1, 0).cumsum(-1)",
    r"(attn|attention|routing)_weights": _SOFTMAX,
}
_WEIGHT_MATRIX = re.compile(r"(weight|.*_(weights?|projs?|weight_matrix))\d*")


class InputCode(NamedTuple):
    """The Python expression for one input."""

    text: str
    may_be_varied: bool = False
    """Whether it is plain normal noise, whose signs and scale mean nothing."""


def random_input(definition: Definition, name: str, sizes: list[int], benchmark: Benchmark) -> InputCode:
    """Returns the code for a random input that has these sizes in a workload."""
    spec = definition.inputs[name]
    template = _by_type(spec.dtype)
    if template == _NORMAL and spec.shape is not None and benchmark == "sol":
        template = _by_meaning(name, spec, sizes) or template
    shape = [str(int(size)) if size.isdecimal() else size for size in spec.shape or []]
    text = template.format(shape=f"[{', '.join(shape)}]", dtype=spec.torch_dtype, last=[1, *shape][-1])
    if spec.shape is None:
        return InputCode(f"{text}.item()")
    return InputCode(text, may_be_varied=template == _NORMAL)


def _by_type(dtype: str) -> str:
    if dtype.startswith("float8"):
        return "torch.randn({shape}).clamp(-2, 2).to({dtype})"
    if dtype.startswith("float4"):
        return "_random_fp4({shape})"
    if dtype.startswith("int"):
        limit = 128 if dtype == "int8" else 1024
        return f"torch.randint({-limit}, {limit}, {{shape}}, dtype={{dtype}})"
    return _ZERO_OR_ONE if dtype == "bool" else _NORMAL


def _by_meaning(name: str, spec: TensorSpec, sizes: list[int]) -> str | None:
    described = (spec.description or "").lower()
    is_causal = name in ("attention_mask", "causal_mask") or all(
        words in described for words in ("attention mask", "causal")
    )
    if is_causal and len(sizes) >= 2 and sizes[-1] == sizes[-2]:
        return _CAUSAL_MASK
    if name.endswith("_mask") and any(words in described for words in _BINARY_WORDS):
        return _ZERO_OR_ONE
    if by_name := next((code for pattern, code in _BY_NAME.items() if re.fullmatch(pattern, name)), None):
        return by_name
    if "softmax" in described and "output" in described:
        return _SOFTMAX
    return _NORMAL + " / {last} ** 0.5" if len(sizes) >= 2 and _WEIGHT_MATRIX.fullmatch(name) else None
