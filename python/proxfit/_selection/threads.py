"""Runs independent jobs of the core side by side."""

from collections.abc import Callable, Sequence
from contextvars import copy_context
from dataclasses import replace
from functools import partial
from itertools import count
from threading import Event, Thread

from proxfit._inputs.options import Settings


class _Stopped(Exception):
    """Another task has failed."""


def side_by_side[Task, Answer](
    job: Callable[[Task, Settings], Answer], tasks: Sequence[Task], settings: Settings, *, fits_each: int = 0
) -> list[Answer]:
    """Do each task with settings of its own. The threads go to the tasks or to the core, never to both.

    An error or Ctrl-C stops them all. `settings.monitor` hears the number of fits finished in all tasks.
    """
    workers = min(settings.threads, len(tasks))
    stopped, finished = Event(), [0] * len(tasks)

    def watch(place: int, fits: int) -> None:
        if stopped.is_set():
            raise _Stopped
        if settings.monitor is not None:
            finished[place] = max(finished[place], min(fits, fits_each))
            settings.monitor(sum(finished))

    def do(place: int) -> Answer:
        watch(place, 0)
        threads = 1 if workers > 1 else settings.threads
        answer = job(tasks[place], replace(settings, threads=threads, monitor=partial(watch, place)))
        watch(place, fits_each)
        return answer

    if workers <= 1:
        return [do(place) for place in range(len(tasks))]
    answers: dict[int, Answer] = {}
    errors: dict[int, BaseException] = {}
    places = count()

    def work() -> None:
        try:
            while (place := next(places)) < len(tasks):
                answers[place] = do(place)
        except _Stopped:
            pass
        except BaseException as error:
            errors[place] = error
            stopped.set()

    # An executor would refuse work once the main thread has ended.
    threads = [Thread(target=work, context=copy_context()) for _ in range(workers)]
    try:
        for thread in threads:
            thread.start()
        for thread in threads:
            while thread.is_alive():
                thread.join(0.1)  # on some systems an endless wait is deaf to Ctrl-C
    finally:
        stopped.set()
        for thread in filter(Thread.is_alive, threads):
            thread.join()
    if errors:
        raise errors[min(errors)]
    return [answers[place] for place in range(len(tasks))]
