"""Process-wide settings, which only the executable makes. docs/measurements.md gives the cost of each."""

import atexit
import ctypes
import gc
import os
import platform
import signal
import sys

_TRIM_THRESHOLD, _MMAP_THRESHOLD, _ARENA_MAX = -1, -3, -8  # from glibc's malloc.h


class _NoSparseChunks:
    """An import hook that stops Dask from importing `scipy.sparse` for a chunk type that is never used."""

    def find_spec(self, name: str, path: object, target: object = None) -> None:
        importer = sys.modules.get("dask.array.chunk_types")
        is_loading = importer and not hasattr(importer, "is_valid_chunk_type")
        if name == "scipy.sparse" and is_loading:
            raise ModuleNotFoundError(name)


def prepare_process() -> None:
    """Configure the process. Call it before NumPy, Arrow or Dask is imported."""
    # Dask supplies the parallelism; BLAS threads would only compete with it.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Imports create a million long-lived objects. Do not search them for cycles, during the run or at exit.
    gc.set_threshold(2_000_000)
    atexit.register(gc.freeze)
    # Dask would import this legacy module, and scipy.special with it, for transforms that are never used.
    sys.modules.setdefault("scipy.fftpack", None)  # type: ignore[arg-type]
    sys.meta_path.insert(0, _NoSparseChunks())
    # A thread that returns from Arrow or a kernel would wait 5 ms for the GIL while another one imports.
    sys.setswitchinterval(2e-4)
    # A cancelled cluster job then removes its temporary files, as on Ctrl-C.
    signal.signal(signal.SIGTERM, lambda number, _frame: sys.exit(128 + number))
    configure_allocator()


def configure_allocator() -> None:
    """Use one heap for all threads and libraries, because page faults cost more than the arithmetic."""
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    if platform.libc_ver()[0] == "glibc":
        for option, value in ((_ARENA_MAX, 1), (_MMAP_THRESHOLD, 32 << 20), (_TRIM_THRESHOLD, 256 << 20)):
            ctypes.CDLL(None).mallopt(option, value)
