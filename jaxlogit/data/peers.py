"""The processes that load one data set together. Usually there is only one."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from jaxlogit.errors import DataError

Gather = Callable[[Any], list[Any]]


@dataclass
class Peers:
    """Shares statistics, and within `with`, errors: no process is left waiting for another.

    A process that fails sends its error in place of its next value, so all make the same number
    of calls to `gather`.
    """

    gather: Gather | None = None
    failed: bool = False

    def share(self, value: Any) -> list[Any]:
        """Every process's value, in rank order."""
        if self.gather is None:
            return [value]
        self.failed = True  # until the exchange has gone well
        messages = self.gather({"value": value})
        for rank, message in enumerate(messages):
            if "error" in message:
                raise DataError(f"Process {rank}: {message['error']}")
        self.failed = False
        return [message["value"] for message in messages]

    def __enter__(self) -> "Peers":
        return self

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        if error is None:
            self.share(None)
        elif self.gather is not None and not self.failed and isinstance(error, Exception):
            self.gather({"error": str(error)})
