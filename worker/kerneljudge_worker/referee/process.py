"""The referee's loop. It never sees a submission's source, and has no channel to the candidate."""

import traceback

import torch

from kerneljudge_sandbox.channel import Channel, close_files
from kerneljudge_sandbox.feedback import is_out_of_resources, printable
from kerneljudge_sandbox.protocol import Done
from kerneljudge_worker.referee.dealer import Dealer
from kerneljudge_worker.referee.protocol import INSTRUCTION, Answer, BeginCase, Broken, Deal, Open
from kerneljudge_worker.referee.reference import ProblemFault


def main(channel: Channel) -> None:
    torch.set_grad_enabled(False)
    channel.send(Done())
    dealer: Dealer | None = None
    while True:
        instruction = channel.receive(INSTRUCTION)
        answer: Answer
        files: list[int] = []
        try:
            if isinstance(instruction, Open):
                dealer, answer = Dealer(instruction), Done()
            elif dealer is None:
                raise RuntimeError("no problem is open")
            elif isinstance(instruction, BeginCase):
                answer = dealer.begin_case(instruction.parameters)
            elif isinstance(instruction, Deal):
                answer, files = dealer.deal(instruction)
            else:
                answer = dealer.check()
        except Exception as error:  # noqa: BLE001 - the process's boundary
            answer = _broken(error)
        channel.send(answer, *files)
        close_files(files)


def _broken(error: Exception) -> Broken:
    if isinstance(error, ProblemFault):
        return Broken(cause="problem", message=str(error))
    if is_out_of_resources(error):
        return Broken(cause="memory", message="The problem needs more memory than this worker has.")
    return Broken(cause="referee", message=printable("".join(traceback.format_exception(error))))
