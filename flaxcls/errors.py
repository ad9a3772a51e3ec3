"""The errors a user can act on. The command line prints them without a traceback."""

import contextlib
import difflib
from collections.abc import Iterable, Iterator


class UserError(ValueError):
    """A mistake in the input or the settings. The message names the cause and the fix."""


class UnsuitedError(UserError):
    """A valid setting that this data, this model or another setting rules out."""


class ModelUnavailableError(UserError):
    """A model could not be fetched from the Hub."""


class DivergedError(UserError):
    """Training produced a loss or a weight that is not finite."""

    def __init__(self, message: str = "", saved_step: int = 0) -> None:
        super().__init__(message)
        self.saved_step = saved_step  # of the last good checkpoint, or 0


class BusyError(UserError):
    """Another command is writing the same folder."""


class OutOfMemoryError(UserError):
    """A device cannot hold the work."""


class HostLostError(ConnectionError):
    """Another host has failed or gone. Unlike a user's mistake, this is worth a retry."""


class Interrupted(KeyboardInterrupt):
    """A signal has asked the command to stop."""

    def __init__(self, signal_number: int) -> None:
        super().__init__(signal_number)
        self.signal_number = signal_number


class StopRequested(Interrupted):
    """An interruption at a point where the state is whole, and can be saved."""


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A sentence to append to a message, naming the nearest choice if one is near."""
    nearest = difflib.get_close_matches(word, list(choices), n=1)
    return f" Did you mean {nearest[0]}?" if nearest else ""


def for_section(section: str, message: str) -> str:
    """A message about `data`'s settings, for another section that has the same ones."""
    return message.replace("--config.data.", f"--config.{section}.")


@contextlib.contextmanager
def in_section(section: str, preface: str = "") -> Iterator[None]:
    try:
        yield
    except UserError as error:
        raise UserError(preface + for_section(section, str(error))) from error
