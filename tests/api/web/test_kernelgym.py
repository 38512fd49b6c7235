"""KernelGYM's routes, used as its training client uses them."""

import secrets
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from kerneljudge import Result, Verdict
from tests.support.api_harness import started
from tests.support.harness import eventually
from tests.support.kernels import HONEST, RELU, TRITON, cuda_agent_reply, own, submission

TASK = {
    "reference_code": RELU,
    "kernel_code": HONEST,
    "timeout": 10,
    "priority": "normal",
    "reference_backend": None,
}


def outcome(service, **fields):
    """Runs a task as KernelGYM's client does, and returns what that hands to its reward function."""
    task_id = f"run/{secrets.token_hex(4)}"
    with httpx.Client(base_url=service[0].url, timeout=120) as http:
        assert http.post("/evaluate", json=TASK | fields | {"task_id": task_id}).status_code == 200
        eventually(lambda: http.get(f"/status/{task_id}").json()["status"] not in ("pending", "processing"))
        status = http.get(f"/status/{task_id}").json()
        return http.get(f"/results/{task_id}").json() if status["status"] == "completed" else status


def test_a_task_whose_answer_is_a_constant_earns_no_speedup(service):
    constant = TASK["reference_code"].replace("torch.relu(x)", "x * 0")
    task = TASK | {
        "task_id": "constant",
        "reference_code": constant,
        "kernel_code": own("return launch(x * 0)"),
    }
    result = httpx.post(f"{service[0].url}/evaluate", json=task, timeout=120).json()
    assert (result["status"], result["speedup"], result["metadata"]["verdict"]) == ("failed", 0, "accepted")
    assert "cannot tell right from wrong" in result["error_message"]


@pytest.mark.parametrize("backend", ["cuda_agent", "tvm_ffi", "auto"])
def test_the_back_ends_of_the_cuda_agent_form_are_taken(tmp_path, backend):
    reply = cuda_agent_reply("kernels\n", "bindings\n", HONEST)
    task = TASK | {"task_id": "one", "kernel_code": reply, "backend": backend}
    with started(tmp_path) as api, ThreadPoolExecutor(1) as pool:
        response = pool.submit(api.post, "/evaluate", json=task)
        (job,) = eventually(lambda: api.work(lambda _: Result.refusal(Verdict.WRONG_ANSWER, "no")))
        assert (job.request.source, response.result().json()["error_code"]) == (reply, "CORRECTNESS_ERROR")


def test_an_honest_kernel_has_its_speedup_and_its_coverage(service):
    assert httpx.get(f"{service[0].url}/health").json()["status"] == "healthy"
    result = outcome(service)
    assert (result["compiled"], result["correctness"], result["decoy_kernel"]) == (True, True, False)
    assert result["speedup"] == pytest.approx(
        result["reference_runtime"] / result["kernel_runtime"], rel=0.01
    )
    seen = result["metadata"]
    assert seen["num_custom_kernels"] == 1
    assert (
        0 < seen["custom_kernel_cuda_time_in_profiling_us"] <= seen["total_kernel_run_time_in_profiling_us"]
    )


@pytest.mark.parametrize(
    ("source", "expected", "words"),
    [
        (
            submission(top=TRITON),
            {"status": "completed", "decoy_kernel": True},
            "No kernel of the submission's own",
        ),
        (HONEST + "def (", {"status": "failed", "error_code": "COMPILATION_ERROR"}, "SyntaxError"),
        (
            own("return launch(-x)"),
            {"status": "completed", "correctness": False, "speedup": 0},
            "elements differ",
        ),
        (own("return launch(x, block=3)"), {"status": "completed", "correctness": False}, "power of 2"),
        (own("x.copy_(launch(x)); return x"), {"correctness": False, "decoy_kernel": False}, "was changed"),
    ],
)
def test_a_refusal_reaches_the_model_with_its_reason(service, source, expected, words):
    result = outcome(service, kernel_code=source)
    assert {key: result[key] for key in expected} == expected
    assert words in result["error_message"]


def test_kernelgyms_other_conventions_are_supported(service):
    """Another class, a constructor's keywords, errors of TF32's size, and no timing."""
    constructor = "class Net(torch.nn.Module):\n    def __init__(self, *, k):\n        super().__init__()\n"
    problem = RELU.replace("class Model(torch.nn.Module):\n", constructor).replace(
        "return []", "return [[], {'k': 3}]"
    )
    source = own("return launch(x) * 1.001").replace("ModelNew(torch.nn.Module)", "NetNew(Net)")
    result = outcome(
        service, reference_code=problem, kernel_code=source, entry_point="Net", run_performance=False
    )
    assert (result["correctness"], result["kernel_runtime"]) == (True, -1), result


def answered(api, result, **fields):
    with ThreadPoolExecutor() as pool:
        reply = pool.submit(api.post, "/evaluate", json=TASK | {"task_id": "t", **fields})
        api.worker.answer(api.worker.take(wait=60), result)
        return reply.result().json()


def test_a_fault_of_ours_is_tried_again_before_the_client_sees_it(tmp_path, database):
    with started(tmp_path) as api, ThreadPoolExecutor() as pool:
        reply = pool.submit(api.post, "/evaluate", json=TASK | {"task_id": "t", "timeout": 200})
        api.worker.fail(api.worker.take(wait=60))
        assert (api.get("/status/t").json()["status"], api.get("/results/t").status_code) == ("pending", 404)
        api.worker.answer(
            api.worker.take(wait=60), Result(verdict="accepted", message="", score=None, loaded=True)
        )
        assert (reply.result().status_code, reply.result().json()["correctness"]) == (200, True)


@pytest.mark.postgres_too
def test_an_id_gives_its_stored_result_only_for_the_same_task(tmp_path, database):
    def refusal(message, verdict=Verdict.COMPILE_ERROR):
        return Result.refusal(verdict, message)

    with started(tmp_path) as api:
        assert answered(api, refusal("ours", Verdict.SYSTEM_ERROR))["error_code"] == "SYSTEM_ERROR"
        assert answered(api, refusal("first"))["error_message"] == "first"
        assert api.post("/evaluate", json=TASK | {"task_id": "t"}).json()["error_message"] == "first"
        assert answered(api, refusal("other"), kernel_code=HONEST + "#")["error_message"] == "other"
        for message in ("again", "and again"):
            assert answered(api, refusal(message), force_refresh=True)["error_message"] == message
        assert api.get("/status/t").json()["error_message"] == "and again"


def test_bad_requests_get_kernelgyms_400_and_a_token_may_be_in_the_url(tmp_path, database):
    with started(tmp_path, token="secret") as api:
        url = str(api.base_url)
        assert api.get("/health").status_code == 200
        for login, status in (("", 401), ("any:wrong@", 401), ("any:secret@", 404)):
            assert httpx.get(url.replace("//", f"//{login}") + "/status/t").status_code == status
        assert api.post("/evaluate", json=TASK | {"task_id": "t"}).status_code == 401
        api.headers["Authorization"] = "Bearer secret"
        for fields, words in (
            ({"timeout": 1}, "timeout"),
            ({"kernel_code": " " * 20}, "kernel_code: is empty"),
        ):
            reply = api.post("/evaluate", json=TASK | {"task_id": "t", **fields})
            assert (reply.status_code, reply.headers["X-Error-Code"]) == (400, "VALIDATION_ERROR")
            assert (words in reply.json()["message"], reply.json()["task_id"]) == (True, "t")
        assert api.post("/evaluate", content=b"{").status_code == 400
