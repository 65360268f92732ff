"""The cores, GPUs and allocator of this machine, found without importing torch."""

import ctypes
import os
import platform
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from typing import TypeVar

from wsi_npc.errors import InputError

Item = TypeVar("Item")
Result = TypeVar("Result")

THREADS_VARIABLE = "WSI_NPC_THREADS"
_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4


def core_count() -> int:
    """The cores that this process may use: its CPU affinity, or its share of a batch."""
    share = os.environ.get(THREADS_VARIABLE, "")
    if share.isdigit():
        return max(1, int(share))
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@cache
def gpu_count() -> int:
    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return 0
    count = ctypes.c_int()
    return 0 if driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count)) else count.value


def resolve_device(device: str) -> str:
    kind, _, number = device.partition(":")
    if device not in ("auto", "cpu", "cuda") and not (kind == "cuda" and number.isdigit()):
        raise InputError(f"Unknown device {device!r}. Use --device auto, cpu, cuda or cuda:N.")
    if device == "cpu":
        return device
    if gpu_count() > int(number or 0):
        import torch

        if torch.cuda.is_available():
            return "cuda" if device == "auto" else device
    if device == "auto":
        return "cpu"
    raise InputError(f"PyTorch finds no GPU for --device {device}. Use --device cpu.")


def keep_freed_memory() -> None:
    """Stop glibc from returning big blocks to the kernel; faulting them back in halves training speed."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, -1)


def threaded_map(work: Callable[[Item], Result], items: Iterable[Item], threads: int | None = None) -> Iterator[Result]:
    """Like `map`, in order, on threads that run only a little ahead of the consumer so that memory stays bounded."""
    threads = threads or core_count()
    pool = ThreadPoolExecutor(threads)
    pending: deque[Future[Result]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) > 2 * threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
