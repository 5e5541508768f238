"""A pipeline stage: an iterator that produces its items on demand, or ahead of time in a thread of its own."""

import contextvars
import threading
from collections.abc import Generator, Iterator
from contextlib import closing
from queue import Empty, SimpleQueue


class Stage[Item]:
    """Produces each item when it is requested, in the consumer's thread."""

    def __init__(self, items: Generator[Item]) -> None:
        self._items = items
        self._is_stopped = False

    def get(self, timeout: float | None = None) -> Item | None:
        """Return the next item, or None if none is ready within `timeout`. Raises `StopIteration` at the end."""
        if self._is_stopped:
            raise StopIteration
        return next(self._items)

    def __iter__(self) -> Iterator[Item]:
        return self

    def __next__(self) -> Item:
        item = self.get()
        assert item is not None
        return item

    def stop(self) -> None:
        """Produce no more items. The consumer still receives those that are queued."""
        self._is_stopped = True

    def join(self, timeout: float | None = None) -> None:
        self._items.close()


class ThreadedStage[Item](Stage[Item]):
    """Produces at most `capacity` items ahead. An exception from `items` reaches the consumer in order."""

    def __init__(self, items: Generator[Item], name: str, capacity: int) -> None:
        super().__init__(items)
        self._queue: SimpleQueue[Item | BaseException] = SimpleQueue()
        # A semaphore. SimpleQueue is implemented in C, and is safe to use from a signal handler.
        self._free_slots: SimpleQueue[None] = SimpleQueue()
        for _ in range(capacity):
            self._free_slots.put(None)
        self._thread = threading.Thread(
            target=self._produce_items, name=f"bgmix-{name}", daemon=True, context=contextvars.copy_context()
        )
        self._thread.start()

    def _produce_items(self) -> None:
        try:
            with closing(self._items) as items:
                self._free_slots.get()
                for item in items:
                    self._queue.put(item)
                    del item  # a large frame must not stay allocated while this thread waits
                    self._free_slots.get()
                    if self._is_stopped:
                        break
        except BaseException as error:
            self._queue.put(error)
        self._queue.put(StopIteration())

    def get(self, timeout: float | None = None) -> Item | None:
        try:
            item = self._queue.get(timeout=timeout)
        except Empty:
            return None
        if isinstance(item, BaseException):
            self._queue.put(StopIteration())
            raise item
        self._free_slots.put(None)
        return item

    def stop(self) -> None:
        super().stop()
        self._free_slots.put(None)
        self._queue.put(StopIteration())  # the thread may be blocked in a read

    def join(self, timeout: float | None = None) -> None:
        if self._thread is not threading.current_thread():
            self._thread.join(timeout)
