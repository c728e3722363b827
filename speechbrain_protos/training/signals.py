"""Ctrl-C and SIGTERM, which ask a training run to save and stop."""

import signal
import threading
from types import FrameType
from typing import Any


class Interrupted(KeyboardInterrupt):
    """Training saved its state and stopped, on a signal."""

    def __init__(self, number: int):
        super().__init__("Stopped after saving a checkpoint. The same command resumes.")
        self.number = number


class StopRequest:
    """Within the context, a signal only sets `number`. A third Ctrl-C exits at once.

    Under torchrun one Ctrl-C arrives twice: from the terminal, and passed on by the launcher.
    """

    def __init__(self) -> None:
        self.number, self._count = 0, 0
        self._previous: dict[int, Any] = {}

    def __enter__(self) -> "StopRequest":
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                self._previous[number] = signal.signal(number, self._note)
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, handler)

    def _note(self, number: int, frame: FrameType | None) -> None:
        self.number = number
        self._count += number == signal.SIGINT
        if self._count >= 3:
            raise KeyboardInterrupt
