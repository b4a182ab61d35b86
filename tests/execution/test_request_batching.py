import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from polyfilter.execution.request_batching import RequestBatcher

THREAD_COUNT = 12


def run_behind_a_batch(run_batch, specs):
    """Submit request `i` under `specs[i]` while the batcher is busy, and return the futures."""
    is_busy = threading.Event()

    def run_or_block(spec, requests):
        if spec != "blocker":
            return run_batch(spec, requests)
        is_busy.set()
        while len(batcher._pending) < len(specs):
            time.sleep(0.001)
        return requests

    batcher = RequestBatcher(run_or_block)
    with ThreadPoolExecutor(len(specs) + 1) as executor:
        executor.submit(batcher.run_requests, "blocker", [0])
        is_busy.wait()
        return [
            executor.submit(batcher.run_requests, spec, [index, -index])
            for index, spec in enumerate(specs)
        ]


def test_concurrent_requests_form_one_batch_for_each_spec():
    batch_sizes = {}

    def multiply_requests(factor, requests):
        batch_sizes.setdefault(factor, []).append(len(requests))
        return [factor * request for request in requests]

    specs = [2, 3] * (THREAD_COUNT // 2)
    futures = run_behind_a_batch(multiply_requests, specs)
    assert batch_sizes == {2: [THREAD_COUNT], 3: [THREAD_COUNT]}
    expected = [[factor * index, -factor * index] for index, factor in enumerate(specs)]
    assert [future.result() for future in futures] == expected


def test_exception_reaches_only_the_requests_of_its_batch():
    def divide_requests(divisor, requests):
        return [request / divisor for request in requests]

    *failed, succeeded = run_behind_a_batch(divide_requests, [0, 0, 0, 3])
    assert succeeded.result() == [1, -1]
    for future in failed:
        with pytest.raises(ZeroDivisionError):
            future.result()
