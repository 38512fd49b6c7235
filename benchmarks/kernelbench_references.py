"""Whether each imported KernelBench problem accepts its own reference, and which are degenerate.

kerneljudge problems import KERNELBENCH_CHECKOUT
python benchmarks/kernelbench_references.py kernelbench/1 kernelbench/2 kernelbench/3
"""

import argparse
import time

from kerneljudge import Result, SubmissionRequest
from kerneljudge.settings import Settings
from kerneljudge_cli.connection import temporary_service
from kerneljudge_problems.catalogue import Catalogue


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="+", help="problems, or their prefixes")
    parser.add_argument("--at-once", type=int, default=16)
    arguments, settings = parser.parse_args(), Settings()
    catalogue, started = Catalogue.of(settings), time.monotonic()
    names = [n for given in arguments.names for n in catalogue.names() if f"{n}/".startswith(f"{given}/")]
    results: dict[str, Result] = {}

    def judge(name: str) -> Result:
        terms = {"mode": "verify", "require_own_kernel": False, "fresh": True}
        return service.evaluate(SubmissionRequest(problem=name, source=catalogue.get(name).code, **terms))

    def show(name: str, result: Result) -> None:
        results[name] = result
        remark = "degenerate" * result.degenerate if result.verdict == "accepted" else repr(result.message)
        print(f"{time.monotonic() - started:4.0f} s {name} {result.verdict} {remark}", flush=True)

    with temporary_service(settings) as service:
        service.each(judge, names, arguments.at_once, show)
    print(f"Accepted: {sum(result.verdict == 'accepted' for result in results.values())} of {len(names)}")
    print("Degenerate:", *(name for name in names if results[name].degenerate))


if __name__ == "__main__":
    main()
