"""`classify --watch`: taking up scans as they finish arriving."""

import logging
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from wsi_npc.batch.runner import BatchReport
from wsi_npc.errors import InputError, describe_os_error
from wsi_npc.slides import discovery
from wsi_npc.slides.discovery import SlideFile, find_slides
from wsi_npc.slides.identity import data_files, stamp

log = logging.getLogger(__name__)

# Given the slides that have arrived, and whether to overwrite their results.
Classify = Callable[[Sequence[SlideFile], bool], BatchReport]

_LOOKS_PER_SETTLING = 3


class Arrivals:
    """A slide has arrived when its files have stayed the same for `settle` seconds, and again after each change."""

    def __init__(self, settle: float) -> None:
        self._settle = settle
        self._unchanged_since: dict[tuple[Path, str], float] = {}
        self._taken: set[tuple[Path, str]] = set()

    def look(self, slides: Sequence[SlideFile], now: float) -> tuple[list[SlideFile], list[SlideFile]]:
        """Those that are newly whole, and those that were already taken."""
        states = {}
        for slide in slides:
            with suppress(OSError):  # it is being moved
                if data_files(slide):
                    states[slide.path, stamp(slide)] = slide
        self._unchanged_since = {state: self._unchanged_since.get(state, now) for state in states}
        settled = [state for state in states if now - self._unchanged_since[state] >= self._settle]
        new = [states[state] for state in settled if state not in self._taken]
        return new, [states[state] for state in settled if state in self._taken]

    def take(self, slides: Sequence[SlideFile]) -> None:
        paths = {slide.path for slide in slides}
        self._taken = {state for state in self._taken if state[0] not in paths}
        self._taken |= {state for state in self._unchanged_since if state[0] in paths}


def watch(
    paths: Sequence[Path], manifest: Path | None, settle: float, overwrite: bool, classify: Classify
) -> BatchReport:
    """Until Ctrl-C. A share that goes away or a manifest that is half saved is reported, and tried again."""
    arrivals, total = Arrivals(settle), BatchReport()
    manifest_time = manifest and manifest.stat().st_mtime_ns
    log.info("Watching %s. Press Ctrl-C to stop.", ", ".join(map(str, paths)))
    with suppress(KeyboardInterrupt), _saying_once(log, discovery.log):
        while True:
            try:
                new, taken = arrivals.look(find_slides(paths), time.monotonic())
                # A scan that changes after this run has done it was not whole then, so that result must not stand.
                again = [slide for slide in new if overwrite or slide.slide_id in total.done]
                for slides, replacing in ((again, True), ([slide for slide in new if slide not in again], False)):
                    if slides:
                        _add(total, classify(slides, replacing))
                        arrivals.take(slides)
                if manifest and (saved := manifest.stat().st_mtime_ns) != manifest_time:
                    if finished := [slide for slide in taken if slide.slide_id not in total.failed]:
                        classify(finished, False)
                    manifest_time = saved
            except InputError as error:
                log.info("Waiting. %s", error)
            except OSError as error:
                log.info("Waiting. %s", describe_os_error(error))
            time.sleep(settle / _LOOKS_PER_SETTLING)
    return total


def _add(total: BatchReport, batch: BatchReport) -> None:
    """A slide counts by its last attempt."""
    names = {*batch.done, *batch.skipped, *batch.failed}
    total.done = [name for name in total.done if name not in names] + batch.done
    total.skipped = [name for name in total.skipped if name not in names] + batch.skipped
    total.failed = {name: reason for name, reason in total.failed.items() if name not in names} | batch.failed
    total.wrong_input = bool(total.failed) and (total.wrong_input or batch.wrong_input)
    for name, reason in batch.failed.items():
        log.warning("%s failed, and is tried again if its files change: %s", name, reason)


@contextmanager
def _saying_once(*loggers: logging.Logger) -> Iterator[None]:
    said: set[str] = set()

    def is_new(record: logging.LogRecord) -> bool:
        is_repeated = record.getMessage() in said
        said.add(record.getMessage())
        return not is_repeated

    for logger in loggers:
        logger.addFilter(is_new)
    try:
        yield
    finally:
        for logger in loggers:
            logger.removeFilter(is_new)
