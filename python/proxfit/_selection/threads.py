"""Runs independent jobs of the core side by side."""

from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_EXCEPTION, CancelledError, ThreadPoolExecutor, wait
from contextvars import copy_context
from dataclasses import replace
from functools import partial
from threading import Event
from typing import TypeVar

from proxfit._inputs.options import Settings

Task = TypeVar("Task")
Answer = TypeVar("Answer")


def side_by_side(
    job: Callable[[Task, Settings], Answer], tasks: Sequence[Task], settings: Settings, *, fits_each: int = 0
) -> list[Answer]:
    """Do each task with settings of its own. The threads go to the tasks or to the core, never to both.

    An error or Ctrl-C stops them all. `settings.monitor` hears the number of fits finished in all tasks.
    """
    workers = min(settings.threads, len(tasks))
    stopped, finished = Event(), [0] * len(tasks)

    def watch(place: int, count: int) -> None:
        if stopped.is_set():
            raise CancelledError
        if settings.monitor is not None:
            finished[place] = max(finished[place], min(count, fits_each))
            settings.monitor(sum(finished))

    def do(place: int) -> Answer:
        watch(place, 0)
        threads = 1 if workers > 1 else settings.threads
        answer = job(tasks[place], replace(settings, threads=threads, monitor=partial(watch, place)))
        watch(place, fits_each)
        return answer

    if workers <= 1:
        return [do(place) for place in range(len(tasks))]
    with ThreadPoolExecutor(workers) as pool:
        try:
            futures = [pool.submit(copy_context().run, do, place) for place in range(len(tasks))]
            # On some systems an endless wait is deaf to Ctrl-C.
            while (state := wait(futures, 0.1, FIRST_EXCEPTION)).not_done:
                if any(future.exception() for future in state.done):
                    break
        finally:
            stopped.set()
    for future in futures:
        if not isinstance(future.exception(), CancelledError):
            future.result()
    return [future.result() for future in futures]
