"""Errors that are meant for the user, and the wording they share."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches


class InputError(ValueError):
    """Something the user can mend. Each problem says what was found, where, and what to do."""

    def __init__(self, *problems: str) -> None:
        super().__init__(*problems)
        self.problems = list(problems)

    def __str__(self) -> str:
        return "\n".join(self.problems)


class Excluded(InputError):
    """A stated quality rule leaves these data out. It is an outcome, not a failure."""


class Stopped(InputError):
    """Work had begun, and could not go on. What was finished is kept."""


class Problems:
    """Gathers mistakes and remarks, so that the user hears of all of them at once."""

    def __init__(self) -> None:
        self.errors: list[str] = []
        self.notes: list[str] = []

    def error(self, message: str) -> None:
        if message not in self.errors:
            self.errors.append(message)

    def note(self, message: str) -> None:
        if message not in self.notes:
            self.notes.append(message)

    @contextmanager
    def collect(self, prefix: str = "") -> Iterator[None]:
        """Record an `InputError` raised in the block and carry on after it."""
        try:
            yield
        except InputError as error:
            for problem in error.problems:
                self.error(prefix + problem)

    def raise_errors(self) -> None:
        if self.errors:
            raise InputError(*self.errors)


def listing(items: Iterable[object], limit: int = 8) -> str:
    """``a, b, c and 4 more``."""
    words = [str(item) for item in items]
    rest = f" and {len(words) - limit} more" if len(words) > limit else ""
    return ", ".join(words[:limit]) + rest


def counted(number: int, noun: str) -> str:
    """``1 run``, ``2 runs``."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def suggest(word: str, options: Iterable[object], otherwise: str | None = None) -> str:
    """A sentence that offers the closest option. If none is close: `otherwise`, or else a list of them."""
    by_case = {str(option).casefold(): str(option) for option in options}
    if close := get_close_matches(word.casefold(), by_case, n=1):
        return f"Did you mean '{by_case[close[0]]}'?"
    if otherwise is not None:
        return otherwise
    return f"Choose from: {listing(by_case.values(), 20)}." if by_case else "There are none to choose from."
