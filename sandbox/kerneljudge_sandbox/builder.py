"""The confined process that compiles one extension, without the GPU, and hands back the library.

Trusts nothing in the request: flags and includes can make a compiler do anything that the sandbox allows.
"""

from pathlib import Path
from unittest import mock

from torch.utils import cpp_extension

from kerneljudge_sandbox.build_log import COMPILED_FILES, describe_build_log
from kerneljudge_sandbox.channel import Channel
from kerneljudge_sandbox.protocol import BUILD, Built, Done


def main(channel: Channel) -> None:
    channel.send(Done())
    build = channel.receive(BUILD)
    folder = Path.cwd()
    try:
        # Loading the library would run the submission's code, which only the candidate may do.
        with mock.patch.object(cpp_extension, "_import_module_from_library"):
            cpp_extension.load_inline(**build.model_dump(exclude={"kind"}), build_directory=str(folder))
        library = (folder / f"{build.name}.so").open("rb")
    except Exception as error:  # noqa: BLE001 - whatever fails in this phase is a compile error
        compiled = {
            name: Path(name).read_text(errors="replace") for name in COMPILED_FILES if Path(name).exists()
        }
        channel.send(Built(error=describe_build_log(str(error).replace(f"{folder}/", "")), compiled=compiled))
    else:
        with library:
            channel.send(Built(), library.fileno())
