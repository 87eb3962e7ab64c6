"""Handing back the gaps in glibc's heap, where `hardware.keep_freed_memory` puts a CPU's tensors.

oneDNN leaves a few small blocks there for every new batch size. They cut the free space into
pieces that fit no large tensor, so a filtering method's heap grows far past what it uses.
"""

import ctypes

_LEAST_USED, _LEAST_FREE = 2**31, 2**29  # bytes; below these the page faults cost more
_FIELDS = "arena ordblks smblks hblks hblkhd usmblks fsmblks uordblks fordblks keepcost"


class _Mallinfo(ctypes.Structure):
    _fields_ = [(name, ctypes.c_size_t) for name in _FIELDS.split()]


LIBC = ctypes.CDLL(None)
if hasattr(LIBC, "mallinfo2"):
    LIBC.mallinfo2.restype = _Mallinfo


def trim_if_large(libc: ctypes.CDLL = LIBC) -> None:
    """Hand back the free pages. Call it while a graph is held, when most of those are gaps."""
    if hasattr(libc, "mallinfo2"):
        info = libc.mallinfo2()
        if info.uordblks >= _LEAST_USED and info.fordblks >= _LEAST_FREE:
            libc.malloc_trim(0)
