"""Keeping the garbage collector from slowing a command's start and end."""

import atexit
import gc


def collect_less() -> None:
    """Call this only in a process of our own.

    torch and OpenMMLab import many objects that live for ever. Scanning
    those again and again takes a third of a short command's time.
    """
    young, middle, _ = gc.get_threshold()
    gc.set_threshold(young, middle, 1000)
    atexit.register(gc.freeze)
