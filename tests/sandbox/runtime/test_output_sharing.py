"""Where the candidate says that its outputs are, with a stand-in for the driver's and torch's memory."""

from types import SimpleNamespace

import pytest
import torch

from kerneljudge_sandbox.runtime import output_sharing
from kerneljudge_sandbox.runtime.arena import SHARED_AS_FILE
from kerneljudge_sandbox.runtime.cuda_driver import cuda
from kerneljudge_sandbox.runtime.output_sharing import OutputExporter

BLOCK_BYTES = 20 << 20
SUCCESS = cuda.CUresult.CUDA_SUCCESS


class StandInMemory:
    """Blocks that lie one after another from address 0."""

    def __init__(self):
        self.handles, self.frees, self.look_ups = list(range(100)), 0, 0

    def replace_block(self, index):
        self.handles[index] += len(self.handles)
        self.frees += 1

    def handle_at(self, address):
        self.look_ups += 1
        return SUCCESS, self.handles[address // BLOCK_BYTES]


@pytest.fixture
def memory(monkeypatch):
    memory = StandInMemory()
    driver = SimpleNamespace(
        CUresult=cuda.CUresult,
        cuMemRetainAllocationHandle=memory.handle_at,
        cuMemRelease=lambda _: (SUCCESS,),
        cuMemGetAddressRange=lambda address: (SUCCESS, address - address % BLOCK_BYTES, BLOCK_BYTES),
        cuMemGetAllocationPropertiesFromHandle=lambda _: (
            SUCCESS,
            SimpleNamespace(requestedHandleTypes=SHARED_AS_FILE),
        ),
        cuMemExportToShareableHandle=lambda handle, *_: (SUCCESS, handle),
    )
    monkeypatch.setattr(output_sharing, "cuda", driver)
    monkeypatch.setattr(
        torch.cuda, "memory_stats_as_nested_dict", lambda _: {"num_device_free": memory.frees}
    )
    return memory


def output_at(block, blocks):
    return SimpleNamespace(data_ptr=lambda: block * BLOCK_BYTES + 512, nbytes=blocks * BLOCK_BYTES)


def exporter_of(output):
    exporter = OutputExporter()
    assert (exporter.offset_of(output), exporter.has_new_outputs) == (None, True)
    exporter.export(0)
    assert (exporter.offset_of(output), exporter.has_new_outputs) == (512, False)
    return exporter


def test_the_blocks_of_a_large_output_are_looked_up_once(memory):
    output = output_at(10, blocks=50)
    exporter, memory.look_ups = exporter_of(output), 0
    assert (exporter.offset_of(output), memory.look_ups) == (512, 0)


@pytest.mark.parametrize("blocks", [2, 50])
def test_an_output_in_a_block_that_torch_has_replaced_must_be_exported_again(memory, blocks):
    output = output_at(10, blocks)
    exporter = exporter_of(output)
    memory.replace_block(11)
    assert (exporter.offset_of(output), exporter.has_new_outputs) == (None, True)


@pytest.mark.parametrize("blocks", [2, 50])
def test_an_output_moves_in_the_mapping_when_another_is_exported_before_it(memory, blocks):
    output = output_at(10, blocks)
    exporter = exporter_of(output)
    exporter.offset_of(output_at(0, blocks=2))
    exporter.export(0)
    assert exporter.offset_of(output) == 3 * BLOCK_BYTES + 512
