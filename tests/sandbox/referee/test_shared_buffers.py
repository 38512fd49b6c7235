"""Where the referee expects a timed call's outputs."""

import pytest

from kerneljudge_sandbox.ipc.call_spec import TensorSlot
from kerneljudge_sandbox.ipc.candidate_messages import SHARED_OUTPUTS_START
from kerneljudge_sandbox.referee.shared_buffers import SharedBuffers

SLOT = TensorSlot(offset=512, size_bytes=4, dtype="float32", shape=[1], stride=[1])
LONGER = SLOT.model_copy(update={"size_bytes": 8, "shape": [2]})
HERE, THERE = SHARED_OUTPUTS_START, SHARED_OUTPUTS_START + 1024


@pytest.mark.parametrize(
    ("calls", "expected"),
    [
        ([], []),
        ([(SLOT, HERE)], [HERE]),
        ([(SLOT, HERE), (SLOT, THERE)], []),
        ([(SLOT, HERE), (SLOT, THERE), (SLOT, THERE)], [THERE]),
        ([(LONGER, HERE)], []),
        ([(SLOT, SLOT.offset)], []),
    ],
    ids=["no call yet", "one call", "moving", "moved once", "another size", "copied to its slot"],
)
def test_an_output_is_expected_where_it_has_stayed(calls, expected):
    buffers = SharedBuffers("cpu")
    for slot, position in calls:
        buffers.record_positions([slot], [position])
    assert buffers.expected_positions([SLOT]) == expected


def test_no_output_is_expected_in_a_mapping_that_was_replaced():
    buffers = SharedBuffers("cpu")
    buffers.record_positions([SLOT], [HERE])
    buffers.unmap_outputs()
    assert buffers.expected_positions([SLOT]) == []
