"""The referee's check and re-check of a call's outputs, made in the test's own process."""

from kerneljudge_sandbox.ipc.referee_messages import BeginCase, LoadProblem
from kerneljudge_sandbox.referee.case_generator import CaseGenerator
from kerneljudge_sandbox.referee.check.recheck import recheck
from kerneljudge_sandbox.referee.shared_buffers import SharedBuffers


def begin_case(source, problem, seed):
    """Return a generator of the problem's calls. It writes a file to the current folder."""
    generator = CaseGenerator(LoadProblem(source=source, problem=problem, checks="strict", seed=seed), "cpu")
    generator.begin_case(BeginCase(parameters={}), SharedBuffers("cpu"))
    return generator


def passes_next_call(generator, answer):
    """Whether what the function `answer` returns for the next call's inputs passes."""
    call = generator.prepare_call("given")
    returned = answer(*call.copy_inputs())
    outputs = list(returned) if isinstance(returned, tuple) else [returned]
    found = recheck(generator.reference, call, outputs, generator.compare_outputs(call, outputs))
    return all(comparison.mismatch is None for comparison in found.comparisons)
