"""One call of each case has its inputs at new addresses, which a submission must follow."""

import pytest

from tests.support.harness import evaluate, evaluate_named
from tests.support.kernels import as_submission, declared, reference, submission

GRAPH = """
if {key} not in graphs:
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = x.{operator}()
    graphs[{key}] = graph, out
graph, out = graphs[{key}]
graph.replay()
return out.clone()
"""
AT_THE_FIRST_ADDRESS = """
memory = (ctypes.c_float * x.numel()).from_address(first.setdefault("x", x.data_ptr()))
return torch.frombuffer(memory, dtype=x.dtype).view(x.shape).relu()
"""
# Like a CUDA graph that is captured at the third call with an address.
WITH_THE_ADDRESSES_SHAPE = """
seen = shapes.setdefault(x.data_ptr(), [])
seen.append(x.shape)
return x.relu().view(seen[:3][-1])
"""


def filling_the_arena(judge, body, shape=""):
    arena_bytes = 2 << 20 if judge.environment.device == "cpu" else 64 << 20
    return reference(body, f"[torch.rand({arena_bytes // 4 - 4096}){shape}]")


@pytest.mark.parametrize("options", [{}, {"checks": "kernelbench"}, {"checks": "sol", "mode": "score"}])
def test_reading_the_address_of_an_earlier_input_is_a_wrong_answer(judge, options):
    result = evaluate(judge, submission(AT_THE_FIRST_ADDRESS, "first = {}"), **options)
    assert (result.verdict, "at new addresses" in result.message) == ("wrong_answer", True)


@pytest.mark.parametrize(
    ("reduction", "checks"), [("sum", "strict"), ("amax", "strict"), ("amax", "kernelbench")]
)
def test_inputs_that_fill_the_shared_memory_are_moved_too(any_judge, reduction, checks):
    problem = filling_the_arena(any_judge, f"return x.{reduction}()")
    source = submission(f"return first.setdefault('x', x).{reduction}()", "first = {}")
    result = evaluate(any_judge, source, problem, checks=checks)
    assert (result.verdict, "at new addresses" in result.message) == ("wrong_answer", True), result.message


def test_a_large_moved_input_can_be_copied_to_its_old_address(any_judge):
    source = submission("return first.setdefault('x', x).copy_(x).sum()", "first = {}")
    result = evaluate(any_judge, source, filling_the_arena(any_judge, "return x.sum()"), mode="score")
    assert result.verdict == "accepted", result.message


def test_a_large_inputs_old_address_can_still_be_read(judge):
    problem = filling_the_arena(judge, "return x.relu()")
    result = evaluate(judge, submission(AT_THE_FIRST_ADDRESS, "first = {}"), problem)
    assert (result.verdict, "at new addresses" in result.message) == ("wrong_answer", True), result.message


@pytest.mark.parametrize(
    ("mode", "cases"),
    [
        ("verify", "cases=[{'rows': 2}, {'rows': 4}]"),
        ("score", "cases=[{'rows': 2}], hidden_cases=[HiddenCase(label='other', parameters={'rows': 4})]"),
    ],
)
def test_the_case_after_a_large_moved_call_has_the_usual_addresses(any_judge, mode, cases):
    problem = filling_the_arena(any_judge, "return x.relu()", ".view(rows, -1)")
    problem = declared(problem.replace("get_inputs()", "get_inputs(rows)"), cases)
    stale, right = submission(WITH_THE_ADDRESSES_SHAPE, "shapes = {}"), submission()
    for source, verdict in [(stale, "wrong_answer"), (right, "accepted")]:
        result = evaluate_named(any_judge, source, problem, mode=mode, require_own_kernel=False)
        assert result.verdict == verdict, result.message


def test_what_is_written_to_a_moved_input_is_still_checked(any_judge):
    problem = reference("return x.mul_(2) + 1")
    assert evaluate(any_judge, as_submission(problem), problem).verdict == "accepted"
    source = submission(
        "return x.relu() if seen.setdefault('x', x.data_ptr()) == x.data_ptr() else x.relu_()", "seen = {}"
    )
    assert "was changed" in evaluate(any_judge, source).message


@pytest.mark.gpu
@pytest.mark.parametrize(("key", "verdict"), [("x.shape", "wrong_answer"), ("x.data_ptr()", "accepted")])
def test_a_cuda_graph_must_be_kept_by_its_inputs_address(gpu_judge, key, verdict):
    result = evaluate(gpu_judge, submission(GRAPH.format(key=key, operator="relu"), "graphs = {}"))
    assert result.verdict == verdict, result.message


@pytest.mark.gpu
@pytest.mark.parametrize(("key", "verdict"), [("x.shape", "wrong_answer"), ("x.data_ptr()", "accepted")])
def test_a_cuda_graph_over_gigabytes_must_follow_its_input_too(gpu_judge, key, verdict):
    problem = reference("return x.amax()", "[torch.rand(3 << 28, device='cuda')]")
    source = submission(GRAPH.format(key=key, operator="amax"), "graphs = {}")
    result = evaluate(gpu_judge, source, problem, checks="kernelbench")
    assert result.verdict == verdict, result.message
    assert ("at new addresses" in result.message) == (verdict != "accepted")
