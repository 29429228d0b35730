"""Overrides the planner, for tests and ablations."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from proxfit._native import core

_OVERRIDES: ContextVar[tuple[Any, ...]] = ContextVar("overrides", default=())


@contextmanager
def routed(force: Iterable[str] = (), forbid: Iterable[str] = (), **thresholds: float) -> Iterator[None]:
    """Fits begun inside use the forced methods wherever they can, and the forbidden ones only where they must."""
    with _OVERRIDES.set((tuple(force), tuple(forbid), thresholds)):
        yield


def new_planner() -> core.Planner:
    """One for each call by a user. All the fits that serve it share its trace."""
    return core.Planner(*_OVERRIDES.get())
