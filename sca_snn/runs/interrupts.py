"""Deferring SIGINT and SIGTERM until the training state is consistent."""

import contextlib
import signal
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from sca_snn.errors import Terminated


@dataclass
class PendingInterrupt:
    signal_number: int | None = None

    def raise_if_pending(self) -> None:
        if self.signal_number is not None:
            raise Terminated if self.signal_number == signal.SIGTERM else KeyboardInterrupt


@contextlib.contextmanager
def defer_interrupts() -> Iterator[PendingInterrupt]:
    """Record the first signal, and raise it on exit at the latest. A second Ctrl-C acts at once.

    A host program's SIGTERM handler stays in place, as does an ignored signal.
    """
    pending = PendingInterrupt()
    handlers: dict[int, Any] = {}
    if threading.current_thread() is threading.main_thread():
        if callable(handler := signal.getsignal(signal.SIGINT)):
            handlers[signal.SIGINT] = handler
        if signal.getsignal(signal.SIGTERM) is signal.SIG_DFL:
            handlers[signal.SIGTERM] = signal.SIG_DFL

    def restore_handlers() -> None:
        for number, handler in handlers.items():
            signal.signal(number, handler)

    def record_signal(number: int, _: object) -> None:
        # A scheduler and a launcher may both send SIGTERM, so only Ctrl-C escalates.
        pending.signal_number = number
        if number == signal.SIGINT:
            restore_handlers()

    for number in handlers:
        signal.signal(number, record_signal)
    try:
        yield pending
    finally:
        restore_handlers()
    pending.raise_if_pending()
