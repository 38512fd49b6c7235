"""The problem reader: a confined process that parses a problem which has come with a request.

The worker does not parse such text itself, since it is untrusted and the worker holds a key. None of it runs
here.
"""

from kerneljudge_problems.parser import InvalidProblem, public_code, read_problem
from kerneljudge_sandbox.ipc.candidate_messages import Done
from kerneljudge_sandbox.ipc.channel import Channel
from kerneljudge_sandbox.ipc.problem_reader_messages import READ_PROBLEM, ProblemRead, ProblemRefused
from kerneljudge_sandbox.runtime.extraction.code import extract_code
from kerneljudge_sandbox.runtime.tracebacks import MAX_TEXT_CHARS, printable

_MAX_CASES = 256


def main(channel: Channel) -> None:
    channel.send(Done())
    text = channel.receive(READ_PROBLEM).source
    try:
        channel.send(_read(text))
    except Exception as error:  # noqa: BLE001 - whatever fails in parsing it is the fault of the text
        channel.send(ProblemRefused(message=printable(str(error) or repr(error))[:MAX_TEXT_CHARS]))


def _read(text: str) -> ProblemRead:
    file = read_problem(extract_code(text, ["get_inputs"]), "in 'reference'")
    problem = file.declaration.model_copy(update={"sweep": None})
    if len([*problem.cases, *problem.cpu_cases, *problem.untimed_cases, *problem.hidden_cases]) > _MAX_CASES:
        raise InvalidProblem(f"A problem in 'reference' can have at most {_MAX_CASES} cases in all.")
    return ProblemRead(
        declaration=problem,
        code=public_code(file.source),
        has_checker=file.has_checker,
        has_baselines=file.has_baselines,
    )
