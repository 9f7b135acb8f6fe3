"""Settings of the collector and the allocator, for a process of our own."""

import atexit
import ctypes
import gc
import platform
from functools import cache

# glibc's numbers for the two settings, and their values in bytes.
_M_TRIM_THRESHOLD, _KEPT_BYTES = -1, 2**29
_M_MMAP_THRESHOLD, _HEAP_BYTES = -3, 2**25
_is_tuned = False


def tune_process() -> None:
    """Collect garbage less often, and keep freed memory for the next step.

    torch and OpenMMLab import many objects that live for ever. Scanning
    those again and again takes a third of a short command's time.
    """
    global _is_tuned
    _is_tuned = True
    young, middle, _ = gc.get_threshold()
    gc.set_threshold(young, middle, 1000)
    atexit.register(gc.freeze)
    if platform.libc_ver()[0] == 'glibc':
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_TRIM_THRESHOLD, _KEPT_BYTES)
        mallopt(_M_MMAP_THRESHOLD, _HEAP_BYTES)


@cache
def freeze_imports() -> None:
    """In a tuned process, exempt all that is alive from collections, once.

    mmengine collects in full for each dataset that it builds.
    """
    if _is_tuned:
        gc.freeze()
