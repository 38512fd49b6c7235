"""A well-known GPU package that a submission needs and the worker lacks."""

import importlib.util

import pytest

from kerneljudge_sandbox.candidate.missing_packages import missing_package
from tests.support.harness import evaluate
from tests.support.kernels import submission


@pytest.mark.parametrize(
    ("files", "package"),
    [
        ({"main.py": "import cuda.tile as ct"}, "cuda.tile"),
        ({"main.py": "from cuda import tile"}, "cuda.tile"),
        ({"main.py": "from flashinfer.decode import single_decode_with_kv_cache"}, "flashinfer"),
        ({"main.py": "import a", "a.py": "import main, b.c", "b/c.py": "import warp"}, "warp"),
        ({"main.py": "from . import ops", "ops/__init__.py": "import deep_gemm"}, "deep_gemm"),
        ({"main.py": "import cuda.bindings, flashinfer_made_up"}, None),
        ({"main.py": "def benchmark():\n    import flashinfer"}, None),
        ({"main.py": "try:\n    import flashinfer\nexcept ImportError:\n    pass"}, None),
        ({"main.py": "import torch", "benchmark.py": "import flashinfer"}, None),
        ({"main.py": "import warp", "warp.py": ""}, None),
        ({"main.py": "import flashinfer\n("}, None),
    ],
)
def test_a_package_is_missing_only_if_importing_the_submission_would_need_it(monkeypatch, files, package):
    monkeypatch.setattr(importlib.util, "find_spec", lambda _: None)
    assert missing_package(files, "main.py") == package
    monkeypatch.setattr(importlib.util, "find_spec", lambda _: "installed")
    assert missing_package(files, "main.py") is None


@pytest.mark.skipif(importlib.util.find_spec("sgl_kernel") is not None, reason="needs a host without it")
def test_a_missing_package_has_no_score_and_a_made_up_one_scores_0(judge):
    missing = evaluate(judge, submission(top="import sgl_kernel"))
    assert (missing.verdict, missing.score) == ("unsupported", None)
    assert missing.message == "The submission imports sgl_kernel, and this worker lacks it."
    made_up = evaluate(judge, submission(top="import fast_kernels"))
    assert (made_up.verdict, made_up.score) == ("runtime_error", 0)
