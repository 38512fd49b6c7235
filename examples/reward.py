"""A reward for a training loop. A null score says nothing of the sample, so it is skipped, not taken as 0.

rewards = kernel_rewards(judge, "softmax", completions)
loss = sum(-a * log_p for a, log_p in zip(advantages(rewards), log_probabilities))
"""

from collections.abc import Sequence
from statistics import fmean, pstdev

from kerneljudge import BatchItem, Client

RIGHT = 0.3
"""For being correct, so that a slow right kernel beats a wrong one."""
MOST_SPEEDUP = 10.0


def kernel_rewards(judge: Client, problem: str, completions: Sequence[str]) -> list[float | None]:
    judge.problem(problem)  # Raises for a wrong name, which would otherwise refuse every sample.
    requests = [{"problem": problem, "source": text, "compete": False} for text in completions]
    return [_reward(item) for item in judge.evaluate_many(requests, concurrency=64)]


def advantages(rewards: Sequence[float | None]) -> list[float]:
    """Within one prompt's group. A skipped sample gets no gradient, and moves nobody else's."""
    known = [reward for reward in rewards if reward is not None] or [0.0]
    mean, spread = fmean(known), pstdev(known) or 1.0
    return [0.0 if reward is None else (reward - mean) / spread for reward in rewards]


def _reward(item: BatchItem) -> float | None:
    if item.error is not None:  # Empty or endless text. Skipping it would teach the model to write that.
        return 0.0
    if item.result is None or item.result.score is None:
        return None
    return RIGHT + min(item.result.speedup, MOST_SPEEDUP) if item.result.speedup else 0.0
