"""However `get_inputs` seeds itself, its values follow the secret seed."""

import random

import numpy
import pytest
import torch

from kerneljudge_sandbox.referee.secret_seeds import SecretSeeds


def draws(top, body, secrets):
    names = {"torch": torch, "numpy": numpy, "random": random}
    exec(f"{top}\ndef draw(): {body}", names)
    seeds, drawn = SecretSeeds([names]), []
    for secret in secrets:
        with seeds.winning(secret):
            drawn.append(names["draw"]())
    return drawn


@pytest.mark.parametrize(
    ("top", "body"),
    [
        ("", "torch.manual_seed(0); return torch.rand(1)"),
        ("", "torch.random.manual_seed(seed=0); return torch.rand(1)"),
        ("from torch import manual_seed", "manual_seed(0); return torch.rand(1)"),
        ("", "return torch.rand(1, generator=torch.Generator(device='cpu').manual_seed(0))"),
        ("", "return torch.rand(1, generator=torch.Generator())"),
        ("g = torch.Generator()", "return torch.rand(1, generator=g)"),
        ("g = torch.Generator()", "return torch.rand(1, generator=g.manual_seed(0))"),
        ("", "numpy.random.seed(0); return numpy.random.rand()"),
        ("", "return numpy.random.default_rng(0).random()"),
        ("", "return numpy.random.RandomState(0).rand()"),
        ("", "return numpy.random.Generator(numpy.random.PCG64(0)).random()"),
        ("from numpy.random import Generator, Philox", "return Generator(Philox(seed=0)).random()"),
        ("", "return numpy.random.RandomState(numpy.random.MT19937(0)).rand()"),
        ("", "return numpy.random.default_rng(numpy.random.default_rng(0)).random()"),
        ("g = numpy.random.default_rng(0)", "return g.random()"),
        ("", "random.seed(0); return random.random()"),
        ("", "return random.Random(0).random()"),
    ],
)
def test_the_values_change_with_the_secret_and_only_with_it(top, body):
    first, second, again = draws(top, body, [1, 2, 1])
    assert first == again != second


def test_equal_seeds_still_give_equal_values_within_a_draw():
    ((first, other, again),) = draws(
        "", "return [torch.rand(1, generator=torch.manual_seed(s)) for s in (5, 6, 5)]", [1]
    )
    assert first == again != other


def test_seeding_works_as_usual_outside_a_draw():
    before = torch.rand(1, generator=torch.manual_seed(3))
    draws("", "torch.manual_seed(3)", [1])
    assert torch.rand(1, generator=torch.manual_seed(3)) == before
