"""Progress reports. The library is silent until a display is installed, as the command line does."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

Advance = Callable[[int], None]
Display = Callable[[str, int], AbstractContextManager[Advance]]


@contextmanager
def _silent(description: str, total: int) -> Iterator[Advance]:
    yield lambda steps: None


_display: Display = _silent


def install_display(display: Display) -> None:
    global _display
    _display = display


def task(description: str, total: int) -> AbstractContextManager[Advance]:
    return _display(description, total)
