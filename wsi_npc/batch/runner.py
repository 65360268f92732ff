"""The one loop over a batch of slides: skip what is finished, and do the rest under a lock, each in isolation."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import partial
from typing import Protocol

from wsi_npc.batch.isolation import Failure, attempt
from wsi_npc.batch.spreading import run_jobs
from wsi_npc.machine import core_count, gpu_count, resolve_device
from wsi_npc.settings import Compute

_MOST_DEFAULT_WORKERS = 8


class Work(Enum):
    NONE = auto()
    BOOKKEEPING = auto()  # too quick and safe to need a process of its own; the slide still counts as skipped
    ISOLATED = auto()


class SlideJob(Protocol):
    """One slide's part of a command. It is pickled, to run in another process or on another machine."""

    @property
    def slide_id(self) -> str: ...

    def lock(self) -> AbstractContextManager[None]: ...

    def work_left(self) -> Work:
        """Raises InputError where the work would replace something that needs --overwrite."""

    def run(self) -> Failure | None:
        """Do and publish what is left. A Failure that is returned, not raised, comes with outputs."""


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


def run_slides(
    jobs: Sequence[SlideJob],
    compute: Compute,
    device: str = "cpu",
    finished: Callable[[str, Failure | None], None] = lambda slide_id, failure: None,
) -> BatchReport:
    """`finished` hears of every slide, skipped ones too, as soon as its fate is known."""
    report, isolated = BatchReport(), {}

    def record(slide_id: str, failure: Failure | None) -> None:
        report.add(slide_id, failure)
        finished(slide_id, failure)

    for job in jobs:
        work = attempt(job.work_left)
        if work is Work.BOOKKEEPING:
            work = attempt(partial(_run_under_lock, job))
        if isinstance(work, Failure):
            record(job.slide_id, work)
        elif work is Work.ISOLATED:
            isolated[job.slide_id] = partial(_run_under_lock, job)
        else:
            report.skipped.append(job.slide_id)
            finished(job.slide_id, None)
    run_jobs(isolated, compute, record, default_workers=default_slide_workers(device), device=device)
    return report


def default_slide_workers(device: str) -> int:
    return default_gpu_workers(device) or min(core_count(), _MOST_DEFAULT_WORKERS)


def default_gpu_workers(device: str) -> int:
    """One for each GPU that the device names, and 0 where the work falls to the CPU."""
    if device == "cpu" or not gpu_count():
        return 0
    resolved = resolve_device(device)
    return 0 if resolved == "cpu" else 1 if ":" in resolved else gpu_count()


def _run_under_lock(job: SlideJob) -> Failure | None:
    with job.lock():
        return None if job.work_left() is Work.NONE else job.run()  # another run may have finished it meanwhile
