"""Cluster errors: another version of gwasbma, no workers, or a cancelled job."""

from contextvars import ContextVar
from threading import Event

from gwasbma.errors import InputError
from gwasbma.version import __version__

#: Resolved with the standard library, so that a process without gwasbma can still reply.
VERSION_ATTRIBUTE = "gwasbma:__version__"

#: In a job of `run_nested_jobs`, the event that is set if another job fails or the caller is interrupted.
job_cancellation: ContextVar[Event | None] = ContextVar("job_cancellation", default=None)


class WorkerTimeoutError(InputError):
    """All workers have left. A command exits with 1 and not 2, because a retry may succeed."""


def make_version_error(process: str, actual: str | None, expected: str = __version__) -> InputError:
    """Return the error for a `process` with version `actual`, which is None if it lacks gwasbma."""
    return InputError(
        f"{process} has {f'gwasbma {actual}' if actual else 'no gwasbma'}, but this run uses gwasbma "
        f"{expected}. Install the same version for the scheduler and every worker, and restart them."
    )


def validate_version(process: str, reply: object) -> None:
    """Raise if `reply` shows another version. After any other failure, `call_in_version` does the check."""
    if isinstance(reply, ImportError):
        raise make_version_error(process, None)
    if isinstance(reply, str) and reply != __version__:
        raise make_version_error(process, reply)
