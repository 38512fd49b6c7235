"""Whether the host can have caused an exception. Only its type and origin count, never its text."""

from triton.compiler.errors import CompilationError
from triton.runtime.errors import InterpreterError, OutOfResources

from kerneljudge.models.results import Device
from kerneljudge_sandbox.candidate.backends.triton_cpu.unsupported import needs_a_gpu
from kerneljudge_sandbox.ipc.candidate_messages import Cause

# Not their subclasses, which libraries also raise for damaged files.
_OF_PYTHON_CODE = (
    *(AssertionError, AttributeError, IndexError, KeyError, NameError, NotImplementedError),
    *(TypeError, UnboundLocalError, ValueError, ZeroDivisionError),
)


def cause_of(error: BaseException, device: Device) -> Cause:
    if device == "cpu" and needs_a_gpu(error):
        return "no_gpu"
    is_of_a_kernel = isinstance(error, CompilationError | InterpreterError | OutOfResources)
    return "code" if is_of_a_kernel or type(error) in _OF_PYTHON_CODE else "unknown"
