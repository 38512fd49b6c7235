"""Frontier-CS's files: the spec that a solution is given, and the `result.json` that its evaluator writes."""

from typing import Any

from pydantic import JsonValue

from kerneljudge.models.cases import Parameters
from kerneljudge.models.results import Result


def spec_of(problem: str | None, cases: list[Parameters]) -> dict[str, Any]:
    """Returns the spec that is passed to a solution's `solve`.

    A parameter that is the same in all cases appears as one value (`N`), and any other as a list (`M_list`).
    """
    metadata: dict[str, object] = {}
    for name, first in cases[0].items():
        values = [case.get(name) for case in cases]
        metadata |= {name: first} if values.count(first) == len(values) else {f"{name}_list": values}
    return {"problem_name": problem, "metadata": metadata}


def result_json(result: Result) -> dict[str, JsonValue]:
    """Returns a result in the form of Frontier-CS's `result.json`.

    As in Frontier-CS, a wrong kernel is a `success` with no points, and `error` is for one that never ran.
    """
    if not result.is_accepted:
        if result.loaded and result.verdict.blames_submission:
            return {"status": "success", "error": result.message, "score": 0, "pass_all": False}
        return {"status": "error", "error": result.message, "score": 0}
    return {
        "status": "success",
        # Frontier-CS's evaluator also puts the geometric mean in all three.
        **{f"{kind}_speedup": result.speedup for kind in ("geometric_mean", "arithmetic_mean", "median")},
        "score": result.score,
        "score_unbounded": result.score_unbounded,
        "pass_all": True,
        "total_tests": len(result.cases),
        "passed_tests": len(result.cases),
    }


def score_line(result: Result) -> str:
    """Returns the line of scores that Frontier-CS's evaluator prints last."""
    report = result_json(result)
    if report["status"] == "error":
        return "0"
    return f"{report['score']} {report.get('score_unbounded', report['score'])}"
