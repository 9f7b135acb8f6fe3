"""Keeping the garbage collector from slowing a command's start and end."""

import atexit
import gc
from functools import cache

_is_own_process = False


def collect_less() -> None:
    """Call this only in a process of our own.

    torch and OpenMMLab import many objects that live for ever. Scanning
    those again and again takes a third of a short command's time.
    """
    global _is_own_process
    _is_own_process = True
    young, middle, _ = gc.get_threshold()
    gc.set_threshold(young, middle, 1000)
    atexit.register(gc.freeze)


@cache
def freeze_imports() -> None:
    """After ``collect_less``, exempt all that is alive from collections, once.

    mmengine collects in full for each dataset that it builds.
    """
    if _is_own_process:
        gc.freeze()
