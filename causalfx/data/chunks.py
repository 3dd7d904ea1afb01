"""A sequence of partitions that is mapped and summed, on threads or on Dask."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import cache, partial, reduce
from typing import Any

from threadpoolctl import ThreadpoolController
lazy import dask

from causalfx.data.progress import counted, watch_dask

type Step = Callable[[Any], Any]
FAN_IN = 8  # partial sums that one Dask task adds up


@cache
def _blas() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  (its BLAS must be loaded to be found)

    return ThreadpoolController()


class _BlasLimit:
    """BLAS has one setting for the process, so the last fit to end is the one to restore it."""

    def __init__(self) -> None:
        self.lock, self.fits = threading.Lock(), 0

    def __enter__(self) -> None:
        with self.lock:
            if not self.fits:
                self.limit = _blas().limit(limits=1, user_api="blas")
            self.fits += 1

    def __exit__(self, *_: object) -> None:
        with self.lock:
            self.fits -= 1
            if not self.fits:
                self.limit.restore_original_limits()


_BLAS_LIMIT = _BlasLimit()


def one_blas_thread() -> AbstractContextManager:
    """The matrices here are small, and BLAS threads would fight the partitions' threads."""
    return _BLAS_LIMIT


def add(left: Any, right: Any) -> Any:
    """Add two partial results: tuples item by item, and None as nothing."""
    if left is None or right is None:
        return right if left is None else left
    if type(left) is tuple:
        return tuple(map(add, left, right))
    return left + right


def _add_all(*parts: Any) -> Any:
    return reduce(add, parts, None)


def _run(steps: tuple[Step, ...], part: Any) -> Any:
    for step in steps:
        part = step(part)
    return part


def _pair(part: Any, extra: Any) -> tuple[Any, Any]:
    return part, extra


@dataclass(frozen=True)
class Chunks:
    """Partitions, and the steps to apply to each. With `lazy`, the parts are Dask tasks."""

    parts: Sequence[Any]
    lazy: bool = False
    steps: tuple[Step, ...] = ()

    def map(self, step: Step) -> Chunks:
        """Add a step, to be run in every later pass."""
        return replace(self, steps=(*self.steps, step))

    def zip(self, extras: Sequence[Any]) -> Chunks:
        """Pair each untouched part with one of `extras`."""
        pair = dask.delayed(_pair) if self.lazy else _pair
        return replace(self, parts=list(map(pair, self.parts, extras)))

    def collect(self) -> list[Any]:
        """One pass that returns each partition's result, in order."""
        return _compute(self._tasks()) if self.lazy else list(self._stream())

    def total(self) -> Any:
        """One pass that adds up the partitions' results, in a fixed order."""
        if not self.lazy:
            return reduce(add, self._stream(), None)
        tasks = self._tasks()
        while len(tasks) > 1:
            starts = range(0, len(tasks), FAN_IN)
            tasks = [dask.delayed(_add_all)(*tasks[i : i + FAN_IN]) for i in starts]
        return _compute(tasks)[0]

    def _tasks(self) -> list[Any]:
        # One node for the steps, so that a model is shipped once and not with every partition.
        job = dask.delayed(partial(_run, self.steps), traverse=False)
        return [dask.delayed(_call)(job, part) for part in self.parts]

    def _stream(self) -> Iterator[Any]:
        job = partial(_run, self.steps)
        if len(self.parts) == 1:
            yield from counted(map(job, self.parts), 1)
            return
        pool = ThreadPoolExecutor(min(os.cpu_count() or 1, 8))
        try:
            yield from counted(pool.map(job, self.parts), len(self.parts))
        finally:
            pool.shutdown(cancel_futures=True)  # so that Ctrl-C does not wait for the queue


def _call(job: Step, part: Any) -> Any:
    with one_blas_thread():
        return job(part)


def _compute(tasks: list[Any]) -> list[Any]:
    with watch_dask() as watch:
        return list(dask.compute(*watch(dask.persist(*tasks))))
