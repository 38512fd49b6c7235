"""The referee's loop. It never sees a submission's source, and has no channel to the candidate."""

import traceback

import torch

from kerneljudge_sandbox.channel import Channel, close_files
from kerneljudge_sandbox.feedback import is_out_of_resources, printable
from kerneljudge_sandbox.protocol import Done
from kerneljudge_worker.referee.dealer import Dealer
from kerneljudge_worker.referee.protocol import INSTRUCTION, Answer, BeginCase, Broken, Deal, Open
from kerneljudge_worker.referee.reference import ProblemFault

_FULL_BELOW_BYTES = 512 << 20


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
    if is_out_of_resources(error) or _gpu_is_full():
        return Broken(cause="memory", message="The problem needs more memory than this worker has.")
    if isinstance(error, ProblemFault):
        return Broken(cause="problem", message=str(error))
    return Broken(cause="referee", message=printable("".join(traceback.format_exception(error))))


def _gpu_is_full() -> bool:
    """cuBLAS and CUDA's lazy loading report a lack of memory as a plain RuntimeError."""
    try:
        return torch.cuda.is_initialized() and torch.cuda.mem_get_info()[0] < _FULL_BELOW_BYTES
    except RuntimeError:  # The reference has broken the context.
        return False
