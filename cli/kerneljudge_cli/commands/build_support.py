"""`build-support`: building the support library ahead of time, as an image's build does."""

import contextlib

from kerneljudge.errors import KernelJudgeError
from kerneljudge_cli import options
from kerneljudge_cli.display import out


def build_support() -> None:
    """Build the support library that makes C++ and CUDA submissions compile quickly.

    It needs no GPU and no sandbox. The first run takes a minute or two, and later runs do nothing.
    """
    settings = options.load_settings()
    options.require_worker()
    from kerneljudge_worker.builds.support_library import SupportLibrary

    with contextlib.closing(SupportLibrary(settings)) as support:
        folder = support.await_folder(lambda: None)  # There is no deadline to check.
    if folder is None:
        raise KernelJudgeError(f"The support library could not be built: {support.failure}")
    out.print(f"The support library is in {folder}.", soft_wrap=True)
