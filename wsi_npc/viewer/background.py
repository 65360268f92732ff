"""Slow work, one job at a time in a child process: the server never loads a network, and outlives a crash."""

import threading
from collections import deque
from collections.abc import Hashable
from concurrent.futures import Future
from typing import Any

from wsi_npc.batch.isolation import Child, Job
from wsi_npc.settings import Compute


class Background:
    def __init__(self) -> None:
        self._child = Child({})
        self._lock = threading.Lock()
        self._waiting: deque[tuple[Future[Any], Job]] = deque()
        self._futures: dict[Hashable, Future[Any]] = {}
        self._is_working = False

    def submit(self, key: Hashable, job: Job, urgent: bool = True) -> Future[Any]:
        """The same future for the same key, until that is forgotten. Its result may be a Failure."""
        with self._lock:
            if key not in self._futures:
                self._futures[key] = Future()
                self._waiting.append((self._futures[key], job))
            future = self._futures[key]
            if urgent and (entry := next((entry for entry in self._waiting if entry[0] is future), None)):
                self._waiting.remove(entry)
                self._waiting.appendleft(entry)
            if self._waiting and not self._is_working:
                self._is_working = True
                threading.Thread(target=self._work, daemon=True).start()
            return future

    def forget(self, key: Hashable) -> None:
        with self._lock:
            self._futures.pop(key, None)

    def _work(self) -> None:
        while True:
            with self._lock:
                if not self._waiting:
                    self._is_working = False
                    return
                future, job = self._waiting.popleft()
            future.set_result(self._child.run(job, Compute.timeout))

    def close(self) -> None:
        self._child.close()
