"""A dry run's entry point for a host without a GPU, where the fork server cannot be given an architecture.

Its first message may bring the archive of an earlier dry run. It then exits if anything has to be compiled.
"""

import os

from triton.compiler import ASTSource
from triton.runtime import build
from triton.runtime.cache import triton_key

from kerneljudge_sandbox.candidate.compilation.triton_cache import unpack_triton_cache
from kerneljudge_sandbox.candidate.dry_run import main as dry_run
from kerneljudge_sandbox.ipc.candidate_messages import DONE

dry_run.preload()
triton_key()


def main(channel):
    os.environ["TORCH_CUDA_ARCH_LIST"] = "9.0a"
    for archive in channel.receive_with_files(DONE).files:
        unpack_triton_cache(archive)
        ASTSource.make_ir = build._build = lambda *_args, **_kwargs: os._exit(1)
    dry_run.main(channel)
