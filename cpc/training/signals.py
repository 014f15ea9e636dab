"""Turn SIGTERM, SIGHUP and Ctrl-C into a request to stop after the current update."""

import signal
import threading
from typing import Any, NoReturn, Self

# Windows has no SIGHUP.
STOPPING = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]


class StopRequest:
    """Holds back the signals that stop a job while it is entered, and notes that they came."""

    def __init__(self) -> None:
        self.signal = 0
        """The number of the signal that has arrived, or 0."""
        self._before: dict[int, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            # Under nohup, a run is meant to outlast its terminal.
            heard = (s for s in STOPPING if s.name != "SIGHUP" or signal.getsignal(s) != signal.SIG_IGN)
            self._before = {each: signal.signal(each, self._note) for each in heard}
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._before.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)

    def _note(self, number: int, _: object) -> None:
        # A second Ctrl-C means now. Schedulers repeat SIGTERM, and mean nothing by it.
        if number == self.signal == signal.SIGINT:
            raise KeyboardInterrupt
        self.signal = number


def exit_as(number: int) -> NoReturn:
    """End as Python would have, had the signal not been held back."""
    raise KeyboardInterrupt if number == signal.SIGINT else SystemExit(128 + number)
