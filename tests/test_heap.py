"""When the heap's gaps are handed back. What that saves is in docs/performance.md."""

from types import SimpleNamespace

import pytest

from retta.system import heap

GIB = 2**30


@pytest.mark.parametrize(
    ("used", "free", "trimmed"),
    [
        ([0.1, 0.1], 1, []),  # a small model
        ([5, 5, 4.9], 1, [5, 5, 4.9]),  # DeYO
        ([6, 6], 0.1, []),  # a small model beside a large bank
        ([5, 9, 5, 9], 1, [5, 9, 9]),  # ReTTA, whose second pass needs what its first leaves free
    ],
)
def test_only_a_large_step_is_trimmed_and_only_at_its_fullest(monkeypatch, used, free, trimmed):
    own, seen = heap.Heap(), []
    monkeypatch.setattr(heap, "_IS_GLIBC", True)
    for now in used:
        libc = SimpleNamespace(
            mallinfo2=lambda now=now: SimpleNamespace(uordblks=now * GIB, fordblks=free * GIB),
            malloc_trim=lambda pad, now=now: seen.append(now),
        )
        monkeypatch.setattr(heap, "_libc", libc)
        own.trim_if_fullest()
    assert seen == trimmed


@pytest.mark.skipif(not heap._IS_GLIBC, reason="needs glibc's mallinfo2")
def test_the_bytes_in_use_are_read_from_the_right_field():
    own = heap.Heap()
    own.trim_if_fullest()
    before, blocks = own.most_used, [bytearray(10_000) for _ in range(2_000)]
    own.trim_if_fullest()
    assert own.most_used - before == pytest.approx(sum(map(len, blocks)), rel=0.1)
