"""Compute results in workers ahead of their use, in bounded memory."""

import os
import signal
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import contextmanager
from multiprocessing import resource_tracker
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

WORKERS = min(8, os.cpu_count() or 1)


def map_ahead(
    function: Callable[[Item], Result],
    items: Iterable[Item],
    workers: int = WORKERS,
    pool: Callable[[int], Executor] = ThreadPoolExecutor,
) -> Iterator[Result]:
    """Like `map`, but `workers` keep a few results ready. With no workers, it is `map`.

    `Executor.map` would take in every item at once.

    >>> list(map_ahead(abs, [-1, -2, -3]))
    [1, 2, 3]
    """
    if not workers:
        yield from map(function, items)
        return
    with pool(workers) as executor:
        pending: deque[Future[Result]] = deque()
        for item in items:
            pending.append(executor.submit(function, item))
            if len(pending) > 2 * workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def processes(workers: int) -> Executor:
    """A `pool` for work that holds the GIL. Its workers end with this process, however it ends."""
    from joblib.externals.loky import ProcessPoolExecutor  # exported models don't need it

    return ProcessPoolExecutor(workers, initializer=_follow)


def _follow() -> None:
    parent = os.getppid()

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(1)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent answers Ctrl-C
    threading.Thread(target=watch, daemon=True).start()


@contextmanager
def children_ignoring_ctrl_c() -> Iterator[None]:
    """Processes that start within this never get Ctrl-C, not even while they import.

    A terminal sends it to all of them, and a spawned worker would die before its parent had saved.
    """
    if not hasattr(signal, "pthread_sigmask"):  # Windows
        yield
        return
    resource_tracker.ensure_running()  # starting it would unblock the signal
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
