"""A large evaluation's peak GPU memory, as a multiple of its problem's inputs plus outputs.

    python benchmarks/peak_memory.py [--mebibytes 6144]

It reads the whole GPU's use, so nothing else may be running there.
"""

import argparse
import time
from concurrent.futures import ThreadPoolExecutor

from kerneljudge.settings import Settings
from kerneljudge_worker.device.nvml import Gpu, choose_devices
from running_service import running_service
from workloads import TRITON, Workload, relu


def used_bytes(gpu: Gpu) -> int:
    memory = gpu.memory()
    return memory.total_bytes - memory.free_bytes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--mebibytes", type=int, default=6144, help="of a ReLU's input")
    size = parser.parse_args().mebibytes
    gpu = choose_devices(Settings().device)[0] or parser.error("this needs a GPU")
    before = peak = used_bytes(gpu)
    with running_service() as service, ThreadPoolExecutor() as pool:
        judging = pool.submit(service.judge, Workload("ReLU", relu(size), TRITON))
        while not judging.done():
            peak = max(peak, used_bytes(gpu))
            time.sleep(0.005)
        judging.result()
    peak_mib = (peak - before) / 2**20
    print(f"{peak_mib:,.0f} MiB at the peak: {peak_mib / (2 * size):.2f} times the inputs plus outputs.")


if __name__ == "__main__":
    main()
