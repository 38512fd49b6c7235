"""A problem in two versions, of which the newer has a tighter tolerance."""

from kerneljudge_problems.parser import read_problem
from tests.support.api_harness import accepted, refused
from tests.support.kernels import RELU, declared


def problem(atol):
    return declared(RELU, f"tolerance=Tolerance(rtol=0, atol={atol})")


OLD, NEW = (read_problem(problem(atol), "mine").version for atol in (1e-2, 1e-6))


def on_new_version(job):
    speedup = {"b": 2, "c": 1}.get(job.request.submitter)
    return accepted(speedup, problem_version=NEW) if speedup else refused(message="Too far off.", version=NEW)
