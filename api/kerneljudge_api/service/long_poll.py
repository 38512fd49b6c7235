"""Long polls. A waiting request is only a coroutine and an event: it holds no thread and no connection."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from typing import TypeVar

T = TypeVar("T")


class LongPolls:
    """The requests that are waiting for something to change, by topic. Use it on the event loop only."""

    def __init__(self) -> None:
        self._events: dict[str, set[asyncio.Event]] = {}
        self._closing = False

    async def until(
        self, topic: str, fetch: Callable[[], Awaitable[T]], is_ready: Callable[[T], bool], wait_s: float
    ) -> T:
        """Calls `fetch` now and whenever `topic` is notified, until its value is ready.

        Returns the last value, which is not ready if `wait_s` ran out first.
        """
        loop, event = asyncio.get_running_loop(), asyncio.Event()
        deadline = loop.time() + wait_s
        self._events.setdefault(topic, set()).add(event)  # Before fetching, so that no change is missed.
        try:
            while True:
                event.clear()
                value = await fetch()
                if is_ready(value) or self._closing or loop.time() >= deadline:
                    return value
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout_at(deadline):
                        await event.wait()
        finally:
            self._events[topic].discard(event)
            if not self._events[topic]:
                del self._events[topic]

    def notify(self, topic: str) -> None:
        for event in self._events.get(topic, ()):
            event.set()

    def notify_all(self) -> None:
        for topic in self._events:
            self.notify(topic)

    def release_all(self) -> None:
        """Ends every wait, present and future, with the state as it is. This is for shutdown."""
        self._closing = True
        self.notify_all()
