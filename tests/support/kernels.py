"""A tiny problem, and submissions to it that differ in a line or two."""

import textwrap

RELU = """\
import torch

class Model(torch.nn.Module):
    def forward(self, x):
        return torch.relu(x)

def get_inputs():
    return [torch.randn(33, 65)]

def get_init_inputs():
    return []
"""

TRITON = """
import triton
import triton.language as tl

@triton.jit
def relu(x, out, n, offset, BLOCK: tl.constexpr):
    index = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + offset + index, tl.maximum(tl.load(x + index, mask=index < n), 0.0), mask=index < n)

def launch(x, offset=0, block=4096):
    out = torch.empty_like(x)
    relu[(triton.cdiv(x.numel(), block),)](x, out, x.numel(), offset, BLOCK=block)
    return out
"""

BARE = '''
from torch.utils.cpp_extension import load_inline
def build(value, before="", **options):
    return load_inline("ext", before + """
#define _GLIBCXX_INCLUDE_NEXT_C_HEADERS  // C's math.h, since C++'s takes most of a build's time.
#include <Python.h>
#define JOIN(a, b) a##b
#define INIT(name) JOIN(PyInit_, name)
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "ext", nullptr, -1};
PyMODINIT_FUNC INIT(TORCH_EXTENSION_NAME)() {
    PyObject* module = PyModule_Create(&definition);
    PyModule_AddIntConstant(module, "floor", %s);
    return module;
}""" % value, no_implicit_headers=True, **options)
'''


def submission(forward="return x.clamp(min=0)", top=""):
    """Return a submission with that body for `forward`, and `top` at module level."""
    return (
        f"import ctypes, os, sys, time\nimport torch\n{textwrap.dedent(top)}\n"
        "class ModelNew(torch.nn.Module):\n    def forward(self, x):\n"
        f"{textwrap.indent(textwrap.dedent(forward), ' ' * 8)}\n"
    )


def fenced(code):
    return f"```python\n{code}```\n"


def own(forward, top=""):
    """Like `submission`, with a Triton ReLU that `launch` starts."""
    return submission(forward, TRITON + top)


def relu_in_cpp(name, **options):
    top = f"""
from torch.utils.cpp_extension import load_inline
ext = load_inline("{name}", '''
torch::Tensor own_relu(torch::Tensor x) {{
    auto out = torch::empty_like(x);
    const float* from = x.data_ptr<float>();
    for (int64_t i = 0; i < x.numel(); ++i) out.data_ptr<float>()[i] = std::max(from[i], 0.f);
    return out;
}}''', functions=["own_relu"], **{options!r})
"""
    return submission("return ext.own_relu(x)", top)


def cuda_agent_reply(kernels, bindings, python):
    sections = [
        ("CUDA_KERNELS", "cpp", kernels),
        ("APPLY_BINDINGS", "cpp", bindings),
        ("MODEL_NEW", "python", python),
    ]
    return "".join(f"### {name}\n```{language}\n{code}```\n\n" for name, language, code in sections)


def reference(forward="return torch.relu(x)", inputs="[torch.randn(33, 65)]", arguments="x"):
    """Return the ReLU problem with another body, other inputs or other arguments."""
    text = RELU.replace("return torch.relu(x)", forward).replace("[torch.randn(33, 65)]", inputs)
    return text.replace("(self, x)", f"(self, {arguments})")


def as_submission(problem):
    return problem.replace("class Model(", "class ModelNew(")


def building(*arguments):
    """Return a submission that clamps at a constant from an extension, made by `BARE`'s `build`."""
    return submission(f"return x.clamp(min=build({', '.join(map(repr, arguments))}).floor)", BARE)


def declared(problem, declaration):
    """Return the problem with `PROBLEM = Problem(declaration)` before it."""
    return f"from kerneljudge_problems import *\nPROBLEM = Problem({declaration})\n{problem}"


def without_mask_on_k(example):
    """Return a bundled matrix product, changed to assume that its tiles divide K."""
    assert " & (k[None, :] < K)" in example
    edited = example.replace(" & (k[None, :] < K)", "").replace("(k[:, None] < K) & ", "")
    return edited.replace("range(0, K, BK)", "range(0, K // BK * BK, BK)").replace('"BK": 64', '"BK": 32')


PLAIN = submission()
HONEST = own("return launch(x)")
ENDLESS = submission("while True: time.sleep(0.01)")
SEGFAULT = submission("ctypes.string_at(8)")
ILLEGAL_ADDRESS = own("return launch(x, offset=1 << 40)")
