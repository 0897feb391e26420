"""Optional dependencies."""

from collections.abc import Iterator
from contextlib import contextmanager

from gandensity.errors import InputError


class MissingExtraError(InputError, ImportError):
    """A feature whose library is not installed."""


@contextmanager
def needing_extra(extra: str) -> Iterator[None]:
    """Turns a failed import inside the block into the command that mends it."""
    try:
        yield
    except ImportError as error:
        raise MissingExtraError(
            f"This needs {extra}, which could not be imported ({error}). Run: pip install {extra}"
        ) from error
