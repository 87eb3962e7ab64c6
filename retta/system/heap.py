"""Handing back the gaps in glibc's heap, where `hardware.keep_freed_memory` puts a CPU's tensors.

oneDNN leaves a few small blocks there for every new batch size. They cut the free space into
pieces that fit no large tensor, so a filtering method's heap grows far past what it uses.
"""

import ctypes
from dataclasses import dataclass

_LEAST_USED, _LEAST_FREE = 2**31, 2**29  # bytes; below these the page faults cost more
_FIELDS = "arena ordblks smblks hblks hblkhd usmblks fsmblks uordblks fordblks keepcost"


class _Mallinfo(ctypes.Structure):
    _fields_ = [(name, ctypes.c_size_t) for name in _FIELDS.split()]


LIBC = ctypes.CDLL(None)
if hasattr(LIBC, "mallinfo2"):
    LIBC.mallinfo2.restype = _Mallinfo


@dataclass
class Heap:
    most_used: int = 0

    def trim_if_fullest(self, libc: ctypes.CDLL = LIBC) -> None:
        """Trim at a step's fullest point, where what is free is gaps and not about to be needed."""
        if not hasattr(libc, "mallinfo2"):
            return
        info = libc.mallinfo2()
        used, free = info.uordblks, info.fordblks
        self.most_used = max(self.most_used, used)
        if used >= max(_LEAST_USED, 0.9 * self.most_used) and free >= _LEAST_FREE:
            libc.malloc_trim(0)
