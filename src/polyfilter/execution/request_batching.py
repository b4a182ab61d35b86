"""Dynamic batching: the requests that several threads make at about one time run as one call.

Chains, searches and replicates can therefore share a GPU's launches without knowing of each other.
"""

import threading
import time
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import Future
from typing import NamedTuple

# A batch starts once no request has arrived for this long.
_QUIET_SECONDS = 0.002


class _Submission[Spec, Request, Response](NamedTuple):
    spec: Spec
    requests: Sequence[Request]
    future: Future[list[Response]]


class RequestBatcher[Spec: Hashable, Request, Response]:
    """Merges concurrent requests of one spec into calls of `run_batch`, which never overlap.

    `run_batch` returns a response for each request. It runs on one of the requesting threads.
    """

    def __init__(self, run_batch: Callable[[Spec, Sequence[Request]], list[Response]]) -> None:
        self._run_batch, self._condition = run_batch, threading.Condition()
        self._pending: list[_Submission[Spec, Request, Response]] = []
        self._is_busy = False

    def run_requests(self, spec: Spec, requests: Sequence[Request]) -> list[Response]:
        """Return the responses to `requests`, or raise the exception of the batch they were in."""
        future: Future[list[Response]] = Future()
        with self._condition:
            self._pending.append(_Submission(spec, requests, future))
            self._condition.wait_for(lambda: future.done() or not self._is_busy)
            is_leader = not future.done()
            self._is_busy |= is_leader
        if is_leader:
            try:
                self._run_submissions(spec)
            finally:
                with self._condition:
                    self._pending = [item for item in self._pending if item.future is not future]
                    self._is_busy = False
                    self._condition.notify_all()
        return future.result()

    def _run_submissions(self, spec: Spec) -> None:
        """Wait for further submissions, and then complete the futures of all that have `spec`."""
        # The main thread makes requests only while no worker does.
        seen_count = len(self._pending) * (threading.current_thread() is threading.main_thread())
        while seen_count != len(self._pending):
            seen_count = len(self._pending)
            time.sleep(_QUIET_SECONDS)
        with self._condition:
            submissions = [item for item in self._pending if item.spec == spec]
            self._pending = [item for item in self._pending if item.spec != spec]
        try:
            requests = [request for item in submissions for request in item.requests]
            responses = iter(self._run_batch(spec, requests))
            for item in submissions:
                item.future.set_result([next(responses) for _ in item.requests])
        except BaseException as error:
            for item in submissions:
                if not item.future.done():
                    item.future.set_exception(error)
