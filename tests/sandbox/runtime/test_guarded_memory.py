"""Poison and guard bands find mistakes, and change nothing for right code."""

import ctypes
import gc
import weakref

import pytest
import torch

from kerneljudge_sandbox.runtime import guarded_memory
from kerneljudge_sandbox.runtime.calls import SubmissionFault
from kerneljudge_sandbox.runtime.guarded_memory import NAN_BYTE, GuardedMemory

NEW_TENSORS = ["torch.empty(5)", "x.new_zeros(5)", "x.clone()", "x + 1", "x.sort().values", "twice(x)"]


@torch.library.custom_op("tests::unwritten", mutates_args=())
def unwritten(x: torch.Tensor) -> torch.Tensor:
    return torch.empty_like(x)


def float_at(tensor, index):
    return ctypes.c_float.from_address(tensor.data_ptr() + 4 * index)


def new(expression):
    return eval(expression, {"torch": torch, "x": torch.ones(5), "twice": lambda x: x.repeat(2)[5:]})


@pytest.mark.parametrize("expression", NEW_TENSORS)
def test_a_read_past_the_end_gives_poison_and_a_write_there_is_found(expression):
    memory = GuardedMemory("cpu")
    with memory.guarding(NAN_BYTE):
        tensor = new(expression)
        float_at(tensor, 4).value = 1
    assert torch.tensor(float_at(tensor, 5).value).isnan()
    with pytest.raises(SubmissionFault, match="past the end of a float32 tensor"), memory.guarding(NAN_BYTE):
        float_at(tensor, 5).value = 1


@pytest.mark.parametrize("held_bytes", [0, 1 << 30])
def test_a_write_before_the_start_of_a_tensor_that_is_freed_is_found(held_bytes, monkeypatch):
    monkeypatch.setattr(guarded_memory, "_MAX_HELD_BYTES", held_bytes)
    with pytest.raises(SubmissionFault, match="before the start"), GuardedMemory("cpu").guarding(NAN_BYTE):
        [setattr(float_at(tensor, -1), "value", 0) for tensor in [torch.empty(5)]], torch.empty(5)


def test_empty_tensors_are_poisoned_inside_a_custom_operator_too():
    x = torch.ones(5)
    with GuardedMemory("cpu").guarding(NAN_BYTE):
        tensors = [torch.empty(2, 3), x.new_empty(4), torch.empty_strided((2, 2), (1, 2)), unwritten(x)]
    assert all(tensor.isnan().all() for tensor in tensors)


def test_right_code_gives_the_same_results():
    def work():
        torch.manual_seed(0)
        x, grown = torch.randn(4, 8, 8), torch.ones(3).resize_(500)
        layer = torch.nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
        grown[3:] = 2
        return [
            layer(x),
            torch.nn.LSTM(8, 4)(x)[0],
            torch.linalg.solve(x, x.mT),
            torch.fft.rfft(x).conj(),
            torch.mm(x[0], x[1], out=torch.empty(0)),
            (x + 1).as_strided((2, 2), (1, 1), 3),
            x.to_sparse().to_dense(),
            x[x > 0],
            grown,
        ]

    with GuardedMemory("cpu").guarding(NAN_BYTE):
        guarded = work()
    torch.testing.assert_close(guarded, work())


def test_no_memory_is_kept_after_a_call():
    memory = GuardedMemory("cpu")
    with memory.guarding(NAN_BYTE):
        storage = weakref.ref(torch.empty(5).untyped_storage())
        assert storage() is not None
    gc.collect()
    assert storage() is None
