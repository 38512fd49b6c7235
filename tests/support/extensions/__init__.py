"""Helpers that build an extension with a judge's real builders, and load it into the test's process."""

import importlib.util
import re
import threading
from pathlib import Path

import torch

from kerneljudge.settings import Settings
from kerneljudge_sandbox.ipc.builder_messages import BuildExtension
from kerneljudge_worker.budgets import TimeBudgets


def source(name):
    """The text of one of the C++ or CUDA files in this folder."""
    return Path(__file__).with_name(name).read_text()


def build(judge, cpp, **arguments):
    clock = TimeBudgets(60, Settings(), threading.Event())
    return judge._processes.builds.build(
        BuildExtension(**{"name": "ext", "cpp_sources": cpp} | arguments), clock
    )


def load(built, folder):
    assert built.library, built.report.error
    path = folder / f"{built.report.headers}.so"
    path.write_bytes(built.library)
    spec = importlib.util.spec_from_file_location("ext", path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def outcome(module, call, **names):
    """What a call of the module returns or raises, in a form that can be compared between two builds."""
    try:
        return described(eval(f"module.{call}", names | {"module": module, "torch": torch}))
    except Exception as error:  # noqa: BLE001 - the error is what is compared
        return type(error), re.sub(r"/[\w/.-]+/", "", str(error))


def described(value):
    if isinstance(value, torch.Tensor):
        return type(value), value.dtype, value.shape, value.stride(), value.requires_grad, value.tolist()
    return type(value), [*map(described, value)] if isinstance(value, list | tuple) else value
