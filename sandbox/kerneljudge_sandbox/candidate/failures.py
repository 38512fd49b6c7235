"""The report for an exception that has ended a submission, in a candidate or in a dry run."""

from kerneljudge.models.results import Device
from kerneljudge_sandbox.candidate.backends.load_inline import LoadInlineHooks
from kerneljudge_sandbox.candidate.backends.triton import TritonHooks
from kerneljudge_sandbox.candidate.error_causes import cause_of
from kerneljudge_sandbox.ipc.candidate_messages import Fault, SubmissionFailed
from kerneljudge_sandbox.runtime.calls import SubmissionFault
from kerneljudge_sandbox.runtime.tracebacks import SUBMISSION_FILE, describe_exception, is_out_of_resources


def describe_failure(
    error: BaseException, device: Device, *backends: LoadInlineHooks | TritonHooks
) -> SubmissionFailed:
    """The report, with a verdict that is chosen by the exception's type and origin."""
    if isinstance(error, SubmissionFault):
        return SubmissionFailed(fault=error.fault, message=str(error))
    fault: Fault = "compile_error" if any(backend.raised(error) for backend in backends) else "runtime_error"
    return SubmissionFailed(
        fault="resource_limit" if is_out_of_resources(error) else fault,
        message=describe_exception(error, SUBMISSION_FILE),
        cause=cause_of(error, device),
    )
