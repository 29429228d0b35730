"""The progress bar of `verbose=True`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def progress(total: int, label: str, *, show: bool) -> Iterator[Callable[[int], object] | None]:
    """Give a function that takes the number of fits finished so far, or None if there is no bar."""
    if not show:
        yield None
        return
    from tqdm.auto import tqdm

    with tqdm(total=total, desc=label, unit="fit") as bar:
        yield lambda finished: bar.update(finished - bar.n)
        bar.update(total - bar.n)
