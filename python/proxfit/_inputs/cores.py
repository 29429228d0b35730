"""How many threads a call may use."""

import os
from functools import cache
from typing import ClassVar

import joblib
import threadpoolctl

from proxfit._inputs.scalars import check_count
from proxfit._native import ISA, core

_MOST_THREADS = 256


def count_threads(n_jobs: int | None) -> int:
    if n_jobs is None:
        wanted = min(core.default_threads(), _quota())
    elif check_count(n_jobs, "n_jobs", least=-(2**31)) == 0:
        raise ValueError("n_jobs must not be 0. Use None for all cores, or 1 for no threads.")
    else:
        wanted = int(n_jobs) if n_jobs > 0 else min(core.count_cores(), _quota()) + 1 + int(n_jobs)
    return max(1, min(wanted, _Controller.limit))


@cache
def _quota() -> int:
    """The cores that a container's CPU quota pays for. Reading it takes longer than a small fit."""
    cores = int(joblib.cpu_count())
    return cores if cores < core.count_cores() else os.cpu_count() or cores  # the affinity may widen later


class _Default(int):
    """A count that no limit has set. The end of a `with` block hands it back, which then lifts the limit."""


class _Controller(threadpoolctl.LibController):
    """Lets `threadpoolctl.threadpool_limits` find the core."""

    user_api = internal_api = "proxfit"
    filename_prefixes = (f"_core_{ISA}",)
    check_symbols = (f"PyInit__core_{ISA}",)
    limit: ClassVar[int] = _MOST_THREADS

    def get_num_threads(self) -> int:
        count = count_threads(None)
        return _Default(count) if self.limit == _MOST_THREADS else count

    def set_num_threads(self, num_threads: int) -> None:
        _Controller.limit = (
            _MOST_THREADS if isinstance(num_threads, _Default) else min(num_threads, _MOST_THREADS)
        )

    def get_version(self) -> None:
        return None


threadpoolctl.register(_Controller)
