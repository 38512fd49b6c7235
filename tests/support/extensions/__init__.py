"""Extensions built by a judge's real builders, and loaded into the test's own process."""

import importlib.util
import re
import threading
from pathlib import Path

import torch

from kerneljudge.settings import Settings
from kerneljudge_sandbox.ipc.candidate_messages import Build
from kerneljudge_worker.budgets import TimeBudgets


def source(name):
    return Path(__file__).with_name(name).read_text()


def build(judge, cpp, **arguments):
    clock = TimeBudgets(60, Settings(), threading.Event())
    return judge._host.builds.build(Build(**{"name": "ext", "cpp_sources": cpp} | arguments), clock)


def load(product, folder):
    assert product.library, product.report.error
    path = folder / f"{product.report.headers}.so"
    path.write_bytes(product.library)
    spec = importlib.util.spec_from_file_location("ext", path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def outcome(module, call, **names):
    try:
        return described(eval(f"module.{call}", names | {"module": module, "torch": torch}))
    except Exception as error:  # noqa: BLE001 - the error is what is compared
        return type(error), re.sub(r"/[\w/.-]+/", "", str(error))


def described(value):
    if isinstance(value, torch.Tensor):
        return type(value), value.dtype, value.shape, value.stride(), value.requires_grad, value.tolist()
    return type(value), [*map(described, value)] if isinstance(value, list | tuple) else value
