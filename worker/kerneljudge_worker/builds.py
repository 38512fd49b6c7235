"""Having one `load_inline` call compiled by a builder of its own."""

from kerneljudge.results import Verdict
from kerneljudge_sandbox import toolchain
from kerneljudge_sandbox.channel import BadMessage, ChannelClosed, Parcel
from kerneljudge_sandbox.protocol import BUILT, Build, Built
from kerneljudge_worker.clock import Clock
from kerneljudge_worker.host import Host, await_ready
from kerneljudge_worker.outcomes import Refusal


def build_extension(build: Build, host: Host, clock: Clock) -> Parcel[Built]:
    """A compile error is returned, not raised: it goes back to the submission, as it would from torch."""
    if lacking := _lacking(build, host):
        raise Refusal(Verdict.UNSUPPORTED, lacking)
    with clock.charging(clock.building), host.start_builder() as builder:
        await_ready(builder, "builder")
        try:
            builder.channel.send(build, patience=clock.check)
            return builder.channel.receive_parcel(BUILT, clock.check)
        except ChannelClosed:
            ending = builder.ending()
            verdict = Verdict.RESOURCE_LIMIT if ending.exceeded else Verdict.COMPILE_ERROR
            raise Refusal(verdict, f"The build {ending.describe()}") from None
        except BadMessage as error:
            raise Refusal(Verdict.RULE_VIOLATION, f"The build sent {error}.") from None


def _lacking(build: Build, host: Host) -> str | None:
    if build.needs_cuda and host.gpu is None:
        return "The submission builds CUDA code, and this worker has no GPU. Triton and C++ run here."
    if build.needs_cuda and toolchain.cuda_home() is None:
        return "The submission builds CUDA code, and this worker has no nvcc."
    missing = [tool for tool in ("c++", "ninja") if toolchain.find_tool(tool) is None]
    return f"The submission builds an extension, and this worker has no {missing[0]}." if missing else None
