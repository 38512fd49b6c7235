"""A shell script that runs nvcc's steps, with those for the host and those for the device side by side.

nvcc parses a file for the host, compiles it for the device, and then compiles it for the host. The second
step needs only the module ID from the first, a string that makes private names unique, so the script supplies
one. Otherwise it runs the commands that `nvcc --dryrun` lists, and prints what nvcc would print.
"""

import hashlib
import os
import re
import shlex
import subprocess
from pathlib import Path

_PREFIX = "#$ "
_VARIABLE = re.compile(r"(\w+)=(.*)")
_ID_FILE = re.compile(r'--module_id_file_name ("[^"]+")')
_DEVICE_STEP = re.compile(r'"?(?:\S*/)?(?:cicc|ptxas|fatbinary)"? |.* -E ')
# nvcc does these itself. Ninja needs no dependencies, because the sources are written anew for each run.
_NEEDLESS_STEPS = ("rm ", "-- Filter Dependencies --")

# The log ends with the first step that fails in nvcc's order. If that step reports no error, as when it
# crashes, nvcc runs after all.
_SCRIPT = """\
files={temporary}/tmpxft_
trap 'rm -f "$files"*' EXIT
step() {{ eval "$2" > "$files$1.log" 2>&1 && : > "$files$1.done"; }}
printf %s {module_id} > {id_file}
(
{variables}
{host_steps} &
{device_steps}
device=$?
wait $! && [ $device = 0 ] && {last_step}
)
for number in {numbers}; do
    set -- "$@" "$files$number.log"
    if [ ! -e "$files$number.done" ]; then
        grep -qE 'error|fatal' "$files$number.log" && cat "$@" && exit 1
        {nvcc_command}
        exit
    fi
done
cat "$@"
"""


def parallel_script(nvcc_command: str, folder: Path, temporary: Path) -> str | None:
    """The script for a shell command that runs nvcc in `folder`. It needs the folder `temporary` to itself.

    None means that nvcc must run as it is, because it has a message of its own or lists an unfamiliar step.
    """
    if "dryrun" in nvcc_command or not (lines := _dry_run(nvcc_command, folder, temporary)):
        return None
    variables = [found for found in map(_VARIABLE.fullmatch, lines) if found]
    steps = [
        line.replace(" --gen_module_id_file", "").rstrip()
        for line in lines
        if not _VARIABLE.fullmatch(line) and not line.startswith(_NEEDLESS_STEPS)
    ]
    id_files, host = set(_ID_FILE.findall("\n".join(steps))), _host_steps(steps)
    device = [number for number in range(len(steps) - 1) if number not in host]
    if len(id_files) != 1 or len(host) != 2 or not all(_DEVICE_STEP.match(steps[n]) for n in device):
        return None
    calls = [f"step {number} {shlex.quote(step)}" for number, step in enumerate(steps)]
    digest = hashlib.sha256(bytes(temporary)).hexdigest()
    return _SCRIPT.format(
        module_id=f"_{digest[:8]}_7_cuda_cu_{digest[8:16]}",  # The form that nvcc gives it for cuda.cu.
        temporary=shlex.quote(str(temporary)),
        id_file=id_files.pop(),
        variables="\n".join(f"export {found[1]}={shlex.quote(found[2])}" for found in variables),
        host_steps=" && ".join(calls[number] for number in host),
        device_steps=" && ".join(calls[number] for number in device),
        last_step=calls[-1],
        numbers=" ".join(map(str, range(len(steps)))),
        nvcc_command=nvcc_command,
    )


def _dry_run(nvcc_command: str, folder: Path, temporary: Path) -> list[str]:
    """The variables and commands that nvcc lists. Empty if it fails or prints anything else."""
    listed = subprocess.run(
        f"{nvcc_command} --dryrun",
        shell=True,
        cwd=folder,
        env=os.environ | {"TMPDIR": str(temporary)},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        check=False,
    )
    lines = listed.stdout.decode(errors="replace").splitlines()
    if listed.returncode or not all(line.startswith(_PREFIX) for line in lines):
        return []
    return [line.removeprefix(_PREFIX) for line in lines]


def _host_steps(steps: list[str]) -> list[int]:
    """The positions of the host's parser, cudafe++, and of the preprocessor that writes its input."""
    parsers = [step for step in steps[:-1] if step.startswith("cudafe++ ")]
    outputs = tuple(f" -o {parser.split()[-1]}" for parser in parsers)
    return [number for number, step in enumerate(steps) if step in parsers or step.endswith(outputs)]
