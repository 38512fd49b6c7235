"""Matching a user's name for a GPU against its driver's."""

import pytest

from kerneljudge._shared.hardware import find_hardware


@pytest.mark.parametrize(
    ("wanted", "found"),
    [
        ("h100", "NVIDIA H100 PCIe"),
        ("nvidia h100", "NVIDIA H100"),
        ("A10", None),
        ("CPU", "cpu"),
        ("-", None),
    ],
)
def test_hardware_is_matched_by_whole_words(wanted, found):
    assert find_hardware(wanted, ["NVIDIA H100 PCIe", "NVIDIA H100", "NVIDIA A100-SXM4-80GB", "cpu"]) == found
