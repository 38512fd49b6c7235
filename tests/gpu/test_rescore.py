"""The async client, a batch and a re-score, on a real GPU."""

import asyncio

import pytest

from kerneljudge import AsyncClient
from kerneljudge_problems.catalogue import Catalogue, example
from tests.support.harness import alone, redis_program, serving
from tests.support.kernels import ENDLESS, HONEST, PLAIN, RELU, SEGFAULT, own

pytestmark = [pytest.mark.gpu, alone]

TILES = [
    (16, 32, 32, 2),
    (32, 32, 32, 4),
    (32, 64, 64, 4),
    (64, 64, 64, 4),
    (64, 128, 64, 4),
    (128, 256, 64, 8),
]


def mixed_batch():
    """Requests, and the verdict of each."""

    def named(problem, name, source=None, submitter=None):
        request = {
            "problem": problem,
            "source": source or example(problem, name),
            "submitter": submitter or name,
        }
        return request, "accepted" if name.endswith("right") else "wrong_answer"

    gemm, tiling = example("mixed_gemm", "triton_right"), "BM=128, BN=128, BK=64, num_warps=8"
    for m, n, k, warps in TILES:
        source = gemm.replace(tiling, f"BM={m}, BN={n}, BK={k}, num_warps={warps}")
        source = source.replace("(M, 128)", f"(M, {m})").replace("(N, 128)", f"(N, {n})")
        yield named("mixed_gemm", "right", source, f"tiles-{m}x{n}")
    yield from (named(problem, "triton_right") for problem in Catalogue().names())
    for problem in ("mixed_gemm", "conv_relu_bias"):
        yield from (named(problem, name) for name in ("cuda_right", "cuda_wrong", "triton_wrong"))
    softmax = example("softmax", "triton_right")
    yield from (named("softmax", "right", f"{softmax}# {n}\n", f"copy-{n}") for n in range(5))
    sources = {HONEST: "accepted", own("return launch(-x)"): "wrong_answer", PLAIN: "rule_violation"}
    sources |= {"def (": "compile_error", SEGFAULT: "runtime_error", "x = 1": "invalid_submission"}
    for source, verdict in sources.items():
        for options in ({}, {"mode": "verify"}, {"timeout_s": 60}):
            yield {"reference": RELU, "source": source, **options}, verdict
    yield {"reference": RELU, "source": ENDLESS, "timeout_s": 2}, "timeout"
    yield {"reference": RELU, "source": PLAIN, "require_own_kernel": False}, "accepted"


async def judge_and_rescore(url):
    requests, verdicts = zip(*mixed_batch(), strict=True)
    async with AsyncClient(url) as client:
        batch = await client.submit_batch(requests)
        items = sorted(
            [item async for item in client.batch_results(batch.id)], key=lambda item: item.position
        )
        assert tuple(item.result.verdict for item in items) == verdicts
        rescore = await client.start_rescore(batch=batch.id)
        while rescore.status == "running":
            rescore = await client.rescore(rescore.id, wait_s=60)
        assert (rescore.status, rescore.finished) == ("done", len(requests))
        assert set(rescore.counts) <= {"same", "score"}, rescore.changes
        for item in items:
            again = (await client.get(item.submission.id)).result
            assert (again.verdict, again.cached, again == item.result) == (item.result.verdict, False, False)
        return await client.leaderboard("mixed_gemm")


def test_a_rescore_of_a_mixed_batch_changes_no_verdict(tmp_path):
    redis_program()
    with serving(tmp_path, "cuda") as (service, _):
        board = asyncio.run(judge_and_rescore(service.url))
    assert (board.total, board.entries[0].confirmed) == (len(TILES) + 2, True)
