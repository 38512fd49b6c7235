"""Long polls. A waiting request is a coroutine and an event: it holds no thread and no connection."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from typing import TypeVar

T = TypeVar("T")


class LongPolls:
    """For use on the event loop only."""

    def __init__(self) -> None:
        self._events: dict[str, set[asyncio.Event]] = {}
        self._closing = False

    async def until(
        self, topic: str, look: Callable[[], Awaitable[T]], ready: Callable[[T], bool], wait_s: float
    ) -> T:
        """Look now and at each news of `topic`, until what is found is ready or time is up."""
        loop, event = asyncio.get_running_loop(), asyncio.Event()
        deadline = loop.time() + wait_s
        self._events.setdefault(topic, set()).add(event)  # Before looking, so that no news is missed.
        try:
            while True:
                event.clear()
                found = await look()
                if ready(found) or self._closing or loop.time() >= deadline:
                    return found
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout_at(deadline):
                        await event.wait()
        finally:
            self._events[topic].discard(event)
            if not self._events[topic]:
                del self._events[topic]

    def announce(self, topic: str) -> None:
        for event in self._events.get(topic, ()):
            event.set()

    def announce_all(self) -> None:
        for topic in self._events:
            self.announce(topic)

    def release_all(self) -> None:
        """At shutdown, every waiting request gets the state as it is."""
        self._closing = True
        self.announce_all()
