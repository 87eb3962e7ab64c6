"""Locks between processes. The kernel frees one when its holder dies."""

import errno
import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from retta.errors import InputError

_UNSUPPORTED = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, errno.ENOTSUP)
_open: set[int] = set()


class NoLocks(InputError):
    """The file system cannot lock files."""


@contextmanager
def claim(lock_file: Path, wait: bool = False) -> Iterator[bool]:
    """Try to become the only holder, and yield whether that worked.

    The file is never removed, since two processes could then hold different files of one name.
    """
    lock_file.parent.mkdir(parents=True, exist_ok=True)
    descriptor = os.open(lock_file, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666)
    is_ours = False
    _open.add(descriptor)
    try:
        is_ours = _lock(descriptor, lock_file, wait)
        yield is_ours
    finally:
        if is_ours:  # closing is not enough while a forked child has the file open
            fcntl.flock(descriptor, fcntl.LOCK_UN)
        _open.remove(descriptor)
        os.close(descriptor)


def is_held(lock_file: Path) -> bool:
    """Return whether a lock is held, or cannot be seen. This needs no right to write."""
    try:
        with lock_file.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except FileNotFoundError:
        return False
    except OSError:
        return True
    return False


def _let_go() -> None:
    """Drop inherited locks in a forked child, so that a leftover worker cannot hold them."""
    with Path(os.devnull).open() as nothing:
        for descriptor in _open:
            os.dup2(nothing.fileno(), descriptor, inheritable=False)


os.register_at_fork(after_in_child=_let_go)


def _lock(descriptor: int, lock_file: Path, wait: bool) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
    except BlockingIOError:
        return False
    except OSError as error:
        if error.errno not in _UNSUPPORTED:
            raise
        raise NoLocks(
            f"The file system of {lock_file.parent} has no file locks (flock: {error.strerror}), "
            "which retta needs to keep two writers apart. Choose a folder on another file system, "
            "or ask for it to be mounted with locks: `flock` on Lustre, a lock service on NFS."
        ) from None
    return True
