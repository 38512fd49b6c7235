"""Making the secret seed win over the seeds that a problem's `get_inputs` sets for itself."""

import contextlib
import hashlib
import random
from collections.abc import Callable, Iterator
from typing import Any

import numpy
import torch

from kerneljudge_sandbox.runtime.calls import seed_generators

_GENERATOR_TYPES = (torch.Generator, numpy.random.RandomState, random.Random, numpy.random.Generator)
_SEEDING_FUNCTIONS: list[tuple[object, str]] = [
    (torch, "manual_seed"),
    (torch.random, "manual_seed"),
    (torch.cuda, "manual_seed"),
    (torch.cuda, "manual_seed_all"),
    (numpy.random, "seed"),
    (numpy.random, "default_rng"),
    (random, "seed"),
]
_BIT_GENERATORS = ("MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64")


class SecretSeeds:
    """The seeding of one problem's generators. `namespaces` are the globals of its modules.

    Each seed of the problem's is mixed with the secret, so equal seeds still give equal values in one draw.
    """

    def __init__(self, namespaces: list[dict[str, Any]]) -> None:
        self.is_seeded_by_problem = False
        self._secret = 0
        self._namespaces = namespaces
        stand_ins = [(owner, name, self._mixing(getattr(owner, name))) for owner, name in _SEEDING_FUNCTIONS]
        stand_ins += self._generator_classes()
        by_original = {id(getattr(owner, name)): stand_in for owner, name, stand_in in stand_ins}
        self._replacements = [(vars(owner), name, stand_in) for owner, name, stand_in in stand_ins] + [
            (names, name, by_original[id(value)])  # As after `from torch import manual_seed`.
            for names in namespaces
            for name, value in names.items()
            if id(value) in by_original
        ]

    @contextlib.contextmanager
    def winning(self, secret: int) -> Iterator[None]:
        """Seed every generator from the secret, and mix that into any seed that is set in the block."""
        self._secret = secret
        seed_generators(secret)
        with contextlib.ExitStack() as stack:
            generators = [
                (names, name, value)
                for names in self._namespaces
                for name, value in names.items()
                if isinstance(value, _GENERATOR_TYPES)
            ]
            for names, name, stand_in in self._replacements:
                stack.callback(names.__setitem__, name, names[name])
                names[name] = stand_in
            for names, name, generator in generators:  # Those that the problem made when it was imported.
                stack.callback(names.__setitem__, name, generator)
                names[name] = _new_generator_like(generator, name)
            yield

    def _mixed(self, seed: object) -> int:
        self.is_seeded_by_problem = True
        seed = getattr(seed, "bit_generator", seed)
        seed = getattr(seed, "state", seed)  # The text of one of NumPy's generators would be its address.
        return int.from_bytes(hashlib.sha256(f"{self._secret} {seed}".encode()).digest()[:4])

    def _mixing(self, function: Callable[[int], object]) -> Callable[..., object]:
        return lambda seed=None, **_: function(self._mixed(seed))

    def _generator_classes(self) -> list[tuple[object, str, Any]]:
        mixed = self._mixed

        class Generator(torch.Generator):
            def __init__(self, *_args: object, **_kwargs: object) -> None:
                self.manual_seed(self.initial_seed())  # A new generator always has the same seed.

            def manual_seed(self, seed: int) -> torch.Generator:
                return super().manual_seed(mixed(seed))

        class RandomState(numpy.random.RandomState):
            def __init__(self, seed: object = None) -> None:
                super().__init__(mixed(seed))

        class Random(random.Random):
            def seed(self, a: object = None, version: int = 2) -> None:
                super().seed(mixed(a), version)

        def mixing(kind: Any) -> type:
            def initialise(bits: object, seed: object = None) -> None:
                kind.__init__(bits, mixed(seed))

            return type(kind.__name__, (kind,), {"__init__": initialise})

        return [
            *((numpy.random, name, mixing(getattr(numpy.random, name))) for name in _BIT_GENERATORS),
            (torch, "Generator", Generator),
            (numpy.random, "RandomState", RandomState),
            (random, "Random", Random),
        ]


def _new_generator_like(generator: Any, seed: Any) -> object:
    """A new generator of the same kind. Call it while the stand-ins, which take any seed, are in place."""
    if isinstance(generator, _GENERATOR_TYPES[0]):
        return torch.Generator(generator.device).manual_seed(seed)
    if isinstance(generator, _GENERATOR_TYPES[1]):
        return numpy.random.RandomState(seed)
    return (
        random.Random(seed) if isinstance(generator, _GENERATOR_TYPES[2]) else numpy.random.default_rng(seed)
    )
