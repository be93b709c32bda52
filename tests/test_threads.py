"""Work on several threads leaves the process as it found it."""

import threading

import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from pbgnet import progress
from pbgnet.threads import in_threads, one_blas_thread, side_by_side


def blas_threads():
    return {each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"}


def test_batches_keep_their_order_and_overlapping_blocks_restore_blas():
    with threadpool_limits(2, "blas"):
        first, second = one_blas_thread(), one_blas_thread()
        assert first.__enter__() == second.__enter__() == 2
        first.__exit__(None, None, None)
        assert blas_threads() == {1}
        second.__exit__(None, None, None)
        assert list(in_threads(lambda k: k * k, range(50))) == [k * k for k in range(50)]
        assert blas_threads() == {2}


def test_an_error_on_one_side_stops_the_other():
    started, before = threading.Event(), threading.active_count()

    def endless():
        for _ in progress.track(iter(int, 1), ""):
            started.set()

    def failing():
        started.wait()
        raise ValueError("own")

    with pytest.raises(ValueError, match="own"):
        side_by_side(failing, endless)
    assert threading.active_count() == before
    with pytest.raises(ZeroDivisionError):
        side_by_side(lambda: 1, lambda: 1 / 0)
