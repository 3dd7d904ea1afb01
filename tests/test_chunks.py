"""Progress, and stopping a long pass."""

import threading

import pytest
from helpers import CURVE, sample
from threadpoolctl import threadpool_info, threadpool_limits

from causalfx import dose_response
from causalfx.data.chunks import Chunks, one_blas_thread


def blas_threads():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


@pytest.mark.parametrize(("progress", "shown"), [(True, True), (False, False), (None, False)])
def test_a_bar_is_shown_on_request_and_not_in_a_log(capsys, progress, shown):
    dose_response(CURVE, sample(), progress=progress)
    assert ("causalfx" in capsys.readouterr().err) == shown


def test_an_interrupt_abandons_the_partitions_that_are_waiting():
    started = []

    def work(part):
        started.append(part)
        if part == 0:
            raise KeyboardInterrupt
        threading.Event().wait(0.02)
        return 1

    with pytest.raises(KeyboardInterrupt):
        Chunks(range(1000)).map(work).total()
    assert len(started) < 100


def test_fits_that_overlap_leave_blas_with_its_threads():
    with threadpool_limits(2, "blas"):
        first, second = one_blas_thread(), one_blas_thread()
        first.__enter__()
        second.__enter__()
        first.__exit__(None, None, None)
        assert blas_threads() == {1}
        second.__exit__(None, None, None)
        assert blas_threads() == {2}
