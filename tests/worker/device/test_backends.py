"""Which back ends a worker offers, and what becomes of one that fails its known kernel."""

from unittest import mock

import pytest

from kerneljudge_sandbox.adapters.backends.interface import Backend
from kerneljudge_worker.device import backends
from kerneljudge_worker.device.backends import OfferedBackends
from kerneljudge_worker.exceptions import Refusal
from tests.support.harness import evaluate
from tests.support.kernels import submission


def test_a_package_that_is_not_installed_is_named_with_its_extra():
    with mock.patch.object(Backend, "version", lambda backend: None if backend.is_optional else "1"):
        offered = OfferedBackends(has_gpu=True)
    assert offered.missing(["triton", "nvrtc", "cute_dsl"]) == ["cute_dsl"]
    offered.require({"cute_dsl": False})
    with pytest.raises(Refusal, match=r"uses CuTe DSL, .* pip install 'kerneljudge\[cute-dsl\]'"):
        offered.require({"cute_dsl": True})
    assert OfferedBackends(has_gpu=False).names() == ["triton", "extension"]


def test_one_that_passes_is_tried_once_and_one_that_fails_is_withdrawn_for_a_while(monkeypatch):
    offered, trying = OfferedBackends(has_gpu=True), mock.Mock(side_effect=["It is broken.", None])
    assert [offered.check(["nvrtc", "triton"], trying) for _ in range(2)] == [["nvrtc"]] * 2
    assert ("nvrtc" in offered.names(), trying.call_count) == (False, 1)
    monkeypatch.setattr(backends, "_WITHDRAWN_S", 0)
    assert [offered.check(["nvrtc"], trying) for _ in range(2)] == [[]] * 2
    assert ("nvrtc" in offered.names(), trying.call_count) == (True, 2)


@pytest.mark.slow
def test_a_refusal_gives_no_score_if_the_back_end_fails_its_example_too(judge, monkeypatch):
    claiming = OfferedBackends(has_gpu=True)  # So NVRTC is offered, though it cannot work here.
    monkeypatch.setattr(judge, "backends", claiming)
    monkeypatch.setattr(judge._processes, "backends", claiming)
    result = evaluate(judge, submission("torch.cuda._compile_kernel(1 / 0)"))
    assert (result.verdict, result.score, result.missing_backends) == ("unsupported", None, ["nvrtc"])
    assert "This host fails a known NVRTC kernel." in result.message
