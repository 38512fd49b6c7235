"""What one large batch costs: the API's memory, and the time of another team's submissions meanwhile.

Each item has a source of its own. With --database, give the URL of an empty PostgreSQL database.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from deployment import compare_waits, deployed
from kerneljudge.models.batches import JSON_LINES, MAX_BATCH_ITEMS
from large_database import SOURCE

# From another process, so that sending it does not delay the submissions that are being timed.
_SEND = """
import sys, httpx
url, key, media_type, path = sys.argv[1:]
with open(path, "rb") as body:
    headers = {"Authorization": f"Bearer {key}", "Content-Type": media_type}
    reply = httpx.post(f"{url}/v1/batches", content=body, headers=headers, timeout=600, trust_env=False)
print(reply.raise_for_status().json()["total"] - reply.json()["summary"]["rejected"])
"""


def _write_batch(path: Path, size: int, items: int, *, as_lines: bool) -> None:
    source = (SOURCE + "# 😀\n") * (size // items // len(json.dumps(SOURCE + "# 😀\n")))
    with path.open("w") as file:
        file.write("" if as_lines else '{"submissions": [')
        for number in range(items):
            line = json.dumps({"problem": "mixed_gemm", "source": f"{source}# {number} "})
            padded = line[:-2] + "#" * (size // items - len(line) - 1) + line[-2:]
            file.write(padded + ("\n" if as_lines else "," if number < items - 1 else "]}"))


def _memory_mib(pid: int, field: str) -> float:
    found = re.search(rf"{field}:\s+(\d+) kB", Path(f"/proc/{pid}/status").read_text())
    assert found is not None
    return int(found[1]) / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mib", type=int, default=254)
    parser.add_argument("--items", type=int, default=MAX_BATCH_ITEMS)
    parser.add_argument("--lines", action="store_true", help="send JSON Lines, and not one JSON object")
    parser.add_argument("--before-s", type=float, default=10, help="for how long to measure the usual time")
    parser.add_argument("--database", metavar="URL")
    options = parser.parse_args()
    with deployed(options.database, 1) as service, tempfile.NamedTemporaryFile() as file:
        _write_batch(path := Path(file.name), options.mib << 20, options.items, as_lines=options.lines)
        os.fsync(file.fileno())
        with service.submitting() as usual_s:
            time.sleep(options.before_s)
        pid, media_type = service.processes[0].pid, JSON_LINES if options.lines else "application/json"
        before_mib, started = _memory_mib(pid, "VmRSS"), time.perf_counter()
        with service.submitting() as meanwhile_s:
            arguments = [service.urls[0], service.key, media_type, str(path)]
            stored = int(subprocess.check_output([sys.executable, "-c", _SEND, *arguments]))
        spent_s, size_mib = time.perf_counter() - started, path.stat().st_size / 2**20
        print(f"{stored:,} items in {size_mib:.0f} MiB took {spent_s:.1f} s.")
        print(f"The API's memory rose by {_memory_mib(pid, 'VmHWM') - before_mib:.0f} MiB at its peak.")
        print(compare_waits(usual_s, meanwhile_s))


if __name__ == "__main__":
    main()
