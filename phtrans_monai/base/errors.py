"""Errors that the user can fix, and how they reach the terminal."""

import sys
from collections.abc import Iterable
from difflib import get_close_matches
from types import TracebackType


class UserError(Exception):
    """A fault in the user's input. The message names the file, the value and the fix."""


class DamagedFile(UserError):
    """A stored file whose content no longer agrees with its own checksums."""


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, or all of them when none is near."""
    known = sorted(known)
    nearest = get_close_matches(name, known, n=1)
    return f"Did you mean '{nearest[0]}'?" if nearest else f"Choose from: {', '.join(known)}."


def user_error_in(error: BaseException | None) -> UserError | None:
    """The UserError behind an exception. MONAI wraps whatever a component or a transform raises."""
    while error is not None and not isinstance(error, UserError):
        error = error.__cause__
    return error


def print_user_errors_plainly() -> None:
    """Make an uncaught UserError end the program with its message and exit code 1, without a traceback."""

    def hook(kind: type[BaseException], error: BaseException, traceback: TracebackType | None) -> None:
        if cause := user_error_in(error):
            print(f"error: {cause}", file=sys.stderr)
        elif isinstance(error, KeyboardInterrupt):
            print("Interrupted.", file=sys.stderr)
        else:
            sys.__excepthook__(kind, error, traceback)

    sys.excepthook = hook
