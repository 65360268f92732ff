"""Spreads jobs over this machine or a Dask cluster, each in a process of its own with its share of the cores."""

import logging
import os
import queue
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from wsi_npc.batch.isolation import Child, Failure, Job, attempt
from wsi_npc.errors import InputError
from wsi_npc.machine import THREADS_VARIABLE, core_count, gpu_count
from wsi_npc.progress import task
from wsi_npc.settings import Compute

log = logging.getLogger(__name__)

_MOST_DEFAULT_WORKERS = 8
_cluster_thread = threading.local()


@dataclass
class BatchReport:
    """What became of each slide or run. A partly read slide has its outputs and is listed under `failed`."""

    done: list[str] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    failed: dict[str, str] = field(default_factory=dict)
    wrong_input: bool = False

    @property
    def exit_status(self) -> int:
        return 2 if self.wrong_input else 1 if self.failed else 0

    def add(self, name: str, result: object) -> None:
        if isinstance(result, Failure):
            self.failed[name] = result.reason
            self.wrong_input |= result.wrong_input
        else:
            self.done.append(name)


def slide_workers() -> int:
    return min(core_count(), _MOST_DEFAULT_WORKERS)


def run_jobs(
    jobs: Mapping[str, Job],
    compute: Compute,
    finished: Callable[[str, Any], None],
    *,
    default_workers: int,
    watched: bool = True,
    alone: bool = False,
) -> None:
    """Call `finished` with each job's result or Failure. A job that is `alone` spares itself the child process."""
    timeout = compute.timeout if watched else None
    if not jobs:
        return
    if alone and not compute.scheduler:
        for name, job in jobs.items():
            finished(name, attempt(job))
        return
    with task("All", len(jobs)) as advance:

        def count(name: str, result: object) -> None:
            finished(name, result)
            advance(1)

        if compute.scheduler:
            _run_on_cluster(jobs, compute.scheduler, timeout, count)
        else:
            _run_locally(jobs, min(compute.workers or default_workers, len(jobs)), timeout, count)


def share_of_machine(rank: int, threads: int, gpus: int) -> dict[str, str]:
    """The environment of the `rank`th worker on a machine."""
    names = (THREADS_VARIABLE, "OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")
    environment = dict.fromkeys(names, str(max(1, threads)))
    if gpus > 1:
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        environment["CUDA_VISIBLE_DEVICES"] = visible.split(",")[rank % gpus] if visible else str(rank % gpus)
    return environment


def _run_locally(
    jobs: Mapping[str, Job], workers: int, timeout: float | None, finished: Callable[[str, Any], None]
) -> None:
    import dask.threaded

    children = [Child(share_of_machine(rank, core_count() // workers, gpu_count())) for rank in range(workers)]
    idle: queue.SimpleQueue[Child] = queue.SimpleQueue()
    for child in children:
        idle.put(child)
    stopped = threading.Event()

    def run(name: str) -> None:
        child = idle.get()
        result = child.run(jobs[name], timeout)
        idle.put(child)
        if not stopped.is_set():
            finished(name, result)

    try:
        # Dask starts with the last key.
        graph = {f"job-{len(jobs) - number:09}": (partial(run, name),) for number, name in enumerate(jobs)}
        dask.threaded.get(graph, list(graph), num_workers=workers)
    finally:
        stopped.set()
        for child in children:
            child.close()


def _run_on_cluster(
    jobs: Mapping[str, Job], address: str, timeout: float | None, finished: Callable[[str, Any], None]
) -> None:
    from distributed import Client, as_completed

    try:
        client = Client(address, timeout=15, set_as_default=False)
    except (OSError, ValueError, RuntimeError) as error:
        raise InputError(f"No Dask scheduler answers at {address} ({error}). Check --scheduler.") from error
    with client:
        if not client.nthreads():
            log.info("Waiting for workers to join %s.", address)
        futures = {client.submit(partial(_on_worker, job, timeout), pure=False): name for name, job in jobs.items()}
        for future in as_completed(futures, loop=client.loop):
            try:
                result, messages = future.result()
            except Exception as error:  # Dask hands back whatever went wrong on the worker.
                result, messages = Failure(f"The cluster could not run it: {error}"), []
            for level, text in messages:
                log.log(level, "%s", text)
            finished(futures[future], result)


def _on_worker(job: Job, timeout: float | None) -> tuple[Any, list[tuple[int, str]]]:
    from distributed import get_client, get_worker

    worker = get_worker()
    host = worker.address.rpartition(":")[0]
    neighbours = {at: n for at, n in sorted(get_client().nthreads().items()) if at.rpartition(":")[0] == host}
    threads = min(core_count() // worker.state.nthreads, (os.cpu_count() or 1) // sum(neighbours.values()))
    environment = share_of_machine(list(neighbours).index(worker.address), threads, gpu_count())
    if getattr(_cluster_thread, "environment", None) != environment:
        if hasattr(_cluster_thread, "child"):
            _cluster_thread.child.close()
        _cluster_thread.environment, _cluster_thread.child = environment, Child(environment)
    messages: list[tuple[int, str]] = []
    return _cluster_thread.child.run(job, timeout, lambda *message: messages.append(message)), messages
