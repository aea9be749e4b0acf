"""The processes that work on one data set together. Usually there is only one."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeVar

from jaxlogit.errors import DataError

T = TypeVar("T")
Gather = Callable[[Any], list[Any]]

CONTACT_SECONDS = 5.0


@dataclass
class Peers:
    """Shares statistics, and within `with`, errors: no process is left waiting for another.

    A process that fails sends its error in place of its next value, so all make the same number
    of calls to `gather`.
    """

    gather: Gather | None = None
    failure: Exception | None = None  # after which the others no longer answer

    @property
    def is_alone(self) -> bool:
        return self.gather is None

    def share(self, value: Any) -> list[Any]:
        """Every process's value, in rank order."""
        if self.gather is None:
            return [value]
        if self.failure is not None:
            raise self.failure
        try:
            messages = self.gather({"value": value})
            for rank, message in enumerate(messages):
                if "error" in message:
                    raise DataError(f"Process {rank}: {message['error']}")
        except Exception as error:
            self.failure = error
            raise
        return [message["value"] for message in messages]

    def union(self, values: Iterable[Any]) -> list[Any]:
        """The distinct values of all processes, sorted."""
        return sorted({value for theirs in self.share(list(values)) for value in theirs})

    def in_contact(self, items: Iterable[T]) -> Iterator[T]:
        """Long work of unequal length, during which another's failure is soon noticed."""
        last = time.monotonic()
        for item in items:
            yield item
            if time.monotonic() - last > CONTACT_SECONDS:
                self.share(True)
                last = time.monotonic()
        while any(self.share(False)):
            pass

    def __enter__(self) -> "Peers":
        return self

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        if error is None:
            self.share(None)
        elif self.gather and not self.failure and isinstance(error, Exception):
            with suppress(ConnectionError):  # the first error says more
                self.gather({"error": str(error) or repr(error)})
