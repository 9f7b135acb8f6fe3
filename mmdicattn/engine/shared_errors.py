"""Making one process's error stop all of them, so that none waits for it."""

import socket
from collections.abc import Iterator
from contextlib import contextmanager

from mmengine import dist


class ErrorInSomeProcess(ValueError):
    """Every process raises this at the same point."""


@contextmanager
def failing_together() -> Iterator[None]:
    """If any process fails in this block, raise its message in all.

    The block must call :func:`stop_if_any_failed` before each collective.
    """
    try:
        yield
    except ErrorInSomeProcess:
        raise
    except Exception as error:
        stop_if_any_failed(error)
        raise
    stop_if_any_failed()


def stop_if_any_failed(error: Exception | None = None) -> None:
    """Wait for the others. An error that all have is left to the caller."""
    own = error and (socket.gethostname(), str(error) or repr(error))
    reports = dist.all_gather_object(own)
    if not any(reports) or len({x and x[1] for x in reports}) == 1:
        return
    rank, (host, message) = next(x for x in enumerate(reports) if x[1])
    raise ErrorInSomeProcess(
        f'Process {rank}, on {host}: {message}'
    ) from error
