"""What a confined process inherits from the fork server."""

from tests.support.harness import evaluate
from tests.support.kernels import submission


def test_numpys_generator_is_preloaded_and_differs_in_each_process(judge):
    source = submission(top="raise ValueError('drew', sys.modules['numpy.random'].rand())")
    first, second = (evaluate(judge, source).message for _ in range(2))
    assert "drew" in first
    assert first != second
