"""Process-wide settings of the allocator and of the numerical libraries' thread pools."""

import ctypes
import os
import platform

# From malloc.h.
_M_TRIM_THRESHOLD, _M_TOP_PAD, _M_MMAP_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -2, -3, -4, -8
_MIB = 2**20
_THREAD_COUNT_VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "TF_NUM_INTEROP_THREADS",
    "TF_NUM_INTRAOP_THREADS",
)


def limit_thread_pools() -> None:
    """Default BLAS and TensorFlow to one thread. Call it before either is imported.

    A batch is too small to parallelize; more workers scale better.
    """
    for name in _THREAD_COUNT_VARIABLES:
        os.environ.setdefault(name, "1")


def use_single_heap() -> None:
    """Let every thread, NumPy and Arrow reuse what another has freed. Call it before importing."""
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    if libc := _load_glibc():
        libc.mallopt(_M_ARENA_MAX, 1)


def retain_large_buffers() -> None:
    """Make glibc reuse freed buffers of any size. Call it before importing.

    XLA allocates its workspace in every training step, and mapping it anew takes a fifth of a run.
    """
    use_single_heap()
    if libc := _load_glibc():
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, 1024 * _MIB)


def retain_freed_memory() -> None:
    """Make glibc keep freed memory for the next batch. Call it at the end of start-up.

    By default glibc returns each batch's buffers to the kernel, and the page faults that follow
    take a sixth of the worker's CPU time.
    """
    if libc := _load_glibc():
        libc.malloc_trim(0)
        libc.mallopt(_M_MMAP_THRESHOLD, 32 * _MIB)
        libc.mallopt(_M_TRIM_THRESHOLD, 256 * _MIB)
        libc.mallopt(_M_TOP_PAD, 64 * _MIB)


def _load_glibc() -> ctypes.CDLL | None:
    """Return the process's C library if it is glibc, whose allocator has these settings."""
    return ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
