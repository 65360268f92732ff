"""Every error that a user can cause. Each message names the cause and the fix."""


class WsiNpcError(Exception):
    """The base of all errors that are shown without a traceback."""


class InputError(WsiNpcError):
    """Wrong usage or input; the command exits with status 2."""


class LeakError(InputError):
    """A patient or slide would be on both sides of a test."""


class StoreError(InputError):
    """A patch store is missing, damaged or made with other settings."""


class SlideError(WsiNpcError):
    """One slide cannot be processed; the others go on and the command exits with status 1."""


class UnreadableRegionError(SlideError):
    """Part of a slide's pixel data is damaged or missing."""


def describe_os_error(error: OSError) -> str:
    place = f": {error.filename}" if error.filename else ""
    return f"{error.strerror or error}{place}. Put that right and run the same command again."
