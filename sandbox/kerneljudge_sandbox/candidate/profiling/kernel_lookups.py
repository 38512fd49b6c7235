"""Recognising the kernels that a submission loads through CUDA's driver, from NVRTC, PTX or a cubin.

Before such a kernel can be launched, somebody has to ask the driver for it by name. CUPTI calls us then, and
the stack shows who is asking. Libraries do the same for the kernels that they compile at run time, but from
their own code.
"""

import ctypes
import os
import sys
from types import FrameType

from kerneljudge_sandbox.adapters import torch_internals
from kerneljudge_sandbox.adapters.backends.nvrtc import JITERATOR_MODULE
from kerneljudge_sandbox.candidate.compilation.ownership import KernelOwnership
from kerneljudge_sandbox.candidate.profiling.callbacks import Event, EventKind, load_callbacks, set_pointer
from kerneljudge_sandbox.candidate.profiling.cupti import DRIVER_API, Cupti

_LOOKUPS = (23, 681)  # CUPTI's numbers for `cuModuleGetFunction` and `cuLibraryGetKernel`.
_OnLookup = ctypes.CFUNCTYPE(None, ctypes.c_char_p, ctypes.c_char_p)


class KernelLookups:
    """From its construction on, it records each kernel that the submission's code looks up."""

    def __init__(self, cupti: Cupti, ownership: KernelOwnership) -> None:
        self._ownership = ownership
        self._interpreter = load_callbacks().file_at(ctypes.pythonapi.PyObject_Call)
        torch_internals.never_compile(self._on_python_thread)
        self._callback = _OnLookup(self._on_python_thread)
        set_pointer("on_lookup_in_python", self._callback)
        cupti.listeners[EventKind.LOOKUP] = self._after_other_thread
        for number in _LOOKUPS:
            cupti.enable(DRIVER_API, number, "on_lookup")

    def _on_python_thread(self, name: bytes, caller: bytes) -> None:
        """`caller` is the file of the machine code that has called the driver, through any bindings."""
        if caller != self._interpreter and not _is_under_the_jiterator():
            self._add_if_from_own_library(name, caller)
        elif self._ownership.origins.is_own_caller():
            self._add(name)

    def _after_other_thread(self, lookup: Event) -> None:
        self._add_if_from_own_library(lookup.data(), lookup.text)

    def _add_if_from_own_library(self, name: bytes, caller: bytes) -> None:
        if self._ownership.origins.is_own_library(os.fsdecode(caller)):
            self._add(name)

    def _add(self, name: bytes) -> None:
        self._ownership.add_kernel(name.decode(errors="replace"), is_own=True)


def _is_under_the_jiterator() -> bool:
    """Whether the innermost Python that is not ours is where torch compiles a caller's code."""
    frame: FrameType | None = sys._getframe()
    while frame is not None and str(frame.f_globals.get("__name__")).startswith("kerneljudge_sandbox."):
        frame = frame.f_back
    return frame is not None and frame.f_globals.get("__name__") == JITERATOR_MODULE
