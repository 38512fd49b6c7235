"""Classifying an exception by whether the host can have caused it. Its text never counts."""

from kerneljudge.models.results import Device
from kerneljudge_sandbox.adapters.triton_internals.errors import (
    CompilationError,
    InterpreterError,
    OutOfResources,
    needs_a_gpu,
)
from kerneljudge_sandbox.ipc.candidate_messages import Cause
from kerneljudge_sandbox.runtime.tracebacks import cause_chain

# These exact types, and not their subclasses, which libraries also raise for damaged files.
_PYTHON_CODE_ERRORS = (
    *(AssertionError, AttributeError, IndexError, KeyError, NameError, NotImplementedError),
    *(TypeError, UnboundLocalError, ValueError, ZeroDivisionError),
)


def cause_of(error: BaseException, device: Device) -> Cause:
    """The exception's cause, going by its type and by where it was raised."""
    if device == "cpu" and needs_a_gpu(error, cause_chain(error)[-1]):
        return "no_gpu"
    is_kernel_error = isinstance(error, CompilationError | InterpreterError | OutOfResources)
    return "code" if is_kernel_error or type(error) in _PYTHON_CODE_ERRORS else "unknown"
