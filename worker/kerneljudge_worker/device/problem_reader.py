"""Reading a problem that has come with a request. A confined process parses it, since it is untrusted."""

import re
from collections.abc import Callable

from kerneljudge_problems import Problem
from kerneljudge_problems.declaration import MODULE_ENTRY
from kerneljudge_problems.parser import InvalidProblem, ProblemFile
from kerneljudge_sandbox.ipc.channel import BadMessage, ChannelClosed
from kerneljudge_sandbox.ipc.problem_reader_messages import PROBLEM_READER_REPORT, ProblemRefused, ReadProblem
from kerneljudge_sandbox.supervisor.launcher import ConfinedProcess, SandboxFailure, deadline_after
from kerneljudge_worker.readiness import START_TIMEOUT_S, await_ready

_DECLARATION = re.compile(r"(?:^|[\r\n\ufeff])PROBLEM\b[^=\n]{0,100}=[\s(\\]{0,100}[\w.]{0,100}Problem\(")


def read_inline_problem(
    text: str, entry: str | None, start_reader: Callable[[], ConfinedProcess]
) -> ProblemFile:
    """Return the problem of a request's `reference` and `entry`, or raise `InvalidProblem`.

    If it has a declaration, its `code` is the part that a submission may see.
    """
    if not _DECLARATION.search(text):
        return ProblemFile(text, Problem(entry=entry or MODULE_ENTRY, entry_is_class=True))
    with start_reader() as reader:
        await_ready(reader, "problem reader")
        deadline = deadline_after(START_TIMEOUT_S, "reading the problem")
        try:
            reader.channel.send(ReadProblem(source=text), check_deadline=deadline)
            read = reader.channel.receive(PROBLEM_READER_REPORT, deadline)
        except (ChannelClosed, BadMessage) as error:
            raise SandboxFailure("the problem reader gave no answer") from error
    if isinstance(read, ProblemRefused):
        raise InvalidProblem(read.message)
    if entry not in (None, MODULE_ENTRY, read.declaration.entry):
        raise InvalidProblem(
            f"The request's entry is {entry}, but that of PROBLEM is {read.declaration.entry}."
        )
    return ProblemFile(text, read.declaration, "", read.code, read.has_checker, read.has_baselines)
