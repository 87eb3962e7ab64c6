"""When the heap's gaps are handed back. What that saves is in docs/performance.md."""

import platform
import subprocess
import sys
from types import SimpleNamespace

import pytest
from packaging.version import Version

from retta.system import heap

GIB = 2**30


@pytest.mark.parametrize(
    ("used", "free", "trimmed"),
    [
        ([0.1, 0.1], 1, []),  # a small model
        ([5, 5, 4.9], 1, [5, 5, 4.9]),  # DeYO
        ([6, 6], 0.1, []),  # a small model beside a large bank
        ([5, 9, 5, 6], 1, [5, 9, 5, 6]),  # ReTTA, which keeps fewer inputs in its second step
    ],
)
def test_every_large_pass_is_trimmed_and_no_other(used, free, trimmed):
    seen = []
    for now in used:
        libc = SimpleNamespace(
            mallinfo2=lambda now=now: SimpleNamespace(uordblks=now * GIB, fordblks=free * GIB),
            malloc_trim=lambda pad, now=now: seen.append(now),
        )
        heap.trim_if_large(libc)
    assert seen == trimmed


@pytest.mark.skipif(not hasattr(heap.LIBC, "mallinfo2"), reason="needs glibc's mallinfo2")
def test_the_bytes_in_use_are_read_from_the_right_field():
    before = heap.LIBC.mallinfo2().uordblks
    blocks = [bytearray(10_000) for _ in range(2_000)]
    grown = heap.LIBC.mallinfo2().uordblks - before
    assert grown == pytest.approx(sum(map(len, blocks)), rel=0.1)


@pytest.mark.skipif(
    platform.libc_ver()[0] != "glibc" or Version(platform.libc_ver()[1]) < Version("2.35"),
    reason="needs a glibc whose threshold for mapping has no upper limit",
)
@pytest.mark.parametrize("keeps", [False, True])
def test_freed_memory_is_kept_only_if_asked(keeps):
    """Counted in the page faults of a large block that is taken for the second time."""
    code = f"""
import resource, sys, types
sys.modules["torch"] = types.SimpleNamespace(device=None)  # it is slow to import, and not used
from retta.system import hardware
if {keeps}:
    hardware.keep_freed_memory()
for _ in range(2):
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    len(b"x" * 2**27)
print(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before)
"""
    faults = int(subprocess.check_output([sys.executable, "-c", code]))
    assert (faults < 16) == keeps
