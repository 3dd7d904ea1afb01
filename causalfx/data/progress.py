"""The progress bar of a long fit. It counts partitions, over however many passes there are."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

lazy from dask.callbacks import Callback
lazy from tqdm import tqdm

PATIENCE_SECONDS = 2
_bar: ContextVar[Any] = ContextVar("bar", default=None)


@contextmanager
def reporting(progress: bool | None) -> Iterator[None]:
    """Show a bar for the work inside: at once, never, or (None) once someone has been waiting."""
    watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    if not (watched if progress is None else progress):
        yield
        return
    delay = 0 if progress else PATIENCE_SECONDS
    with tqdm(desc="causalfx", total=0, unit="step", delay=delay, leave=False) as bar:
        token = _bar.set(bar)
        try:
            yield
        finally:
            _bar.reset(token)


def counted[T](items: Iterable[T], count: int) -> Iterator[T]:
    """Yield `items`, and advance the bar, if there is one."""
    bar = _bar.get()
    if bar is not None:
        bar.total += count
    for item in items:
        if bar is not None:
            bar.update()
        yield item


@contextmanager
def watch_dask() -> Iterator[Callable[[Sequence[Any]], Sequence[Any]]]:
    """Advance the bar as Dask tasks end. Pass persisted tasks through the function it gives."""
    bar = _bar.get()
    if bar is None:
        yield lambda tasks: tasks
        return

    def start(graph: Any, state: dict) -> None:
        bar.total += len(state["ready"]) + len(state["waiting"])

    def wait(tasks: Sequence[Any]) -> Sequence[Any]:
        distributed = sys.modules.get("distributed")  # without it there is no cluster to watch
        if distributed and (futures := distributed.futures_of(tasks)):
            list(counted(distributed.as_completed(futures), len(futures)))
        return tasks

    with Callback(start_state=start, posttask=lambda *_: bar.update()):
        yield wait
