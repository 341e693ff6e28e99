"""Running tasks on any `distributed` client: worker validation, bounded submission and error messages."""

import asyncio
import logging
import os
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import CancelledError, wait
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from itertools import islice
from pkgutil import resolve_name
from queue import Empty, SimpleQueue
from typing import Any
from weakref import WeakKeyDictionary

from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph
from dask.optimization import cull
from dask.task_spec import DataNode, Task
from distributed import Client, Future, KilledWorker
from distributed.client import FutureCancelledError
from distributed.comm import CommClosedError

from gwasbma.errors import InputError
from gwasbma.execution.errors import VERSION_ATTRIBUTE, WorkerTimeoutError, job_cancellation, validate_version
from gwasbma.execution.progress import Progress, show_progress
from gwasbma.storage.provenance import fingerprint_path

log = logging.getLogger(__name__)

#: Seconds to wait for a new worker after all have left. GWASBMA_WORKER_TIMEOUT overrides it.
WORKER_TIMEOUT = 900.0

_POLL_SECONDS = 1.0
_PENDING_PER_THREAD = 6


@dataclass
class _ClusterState:
    fingerprints: dict[str, str | None] = field(default_factory=dict)  # of the paths that workers read
    validated_workers: set[str] = field(default_factory=set)
    is_scheduler_validated: bool = False


_states: WeakKeyDictionary[Client, _ClusterState] = WeakKeyDictionary()


def require_shared_paths(client: Client, paths: Iterable[str]) -> None:
    """Make `validate_workers` check that each worker has this process's content at `paths`."""
    _states[client] = _ClusterState({path: fingerprint_path(path) for path in paths})


def validate_workers(client: Client) -> int:
    """Check the scheduler and each worker once, and return the cluster's thread count."""
    if client.status != "running":
        raise CommClosedError
    state = _states.setdefault(client, _ClusterState())
    if not state.is_scheduler_validated:
        try:
            reply = client.run_on_scheduler(resolve_name, VERSION_ATTRIBUTE)
        except (ImportError, ValueError) as error:  # ValueError if the scheduler forbids such calls
            reply = error
        validate_version("The scheduler", reply)
        state.is_scheduler_validated = True
    thread_counts = client.nthreads()
    if workers := sorted(thread_counts.keys() - state.validated_workers):
        replies = client.run(resolve_name, VERSION_ATTRIBUTE, workers=workers, on_error="return")
        for worker, reply in replies.items():
            validate_version(f"The worker {worker}", reply)
        for path, expected in state.fingerprints.items():
            for worker, actual in client.run(
                fingerprint_path, path, workers=workers, on_error="ignore"
            ).items():
                if actual != expected:
                    raise _make_path_error(f"The worker {worker}", path, exists=actual is not None)
        state.validated_workers.update(workers)
    return sum(thread_counts.values())


def stream_results(
    client: Client, tasks: Mapping[int, Delayed], consume: Callable[[int, Any], None], label: str,
    completed_count: int = 0, *, is_bounded: bool = False,
) -> None:  # fmt: skip
    """Call `consume(index, result)` as each of `tasks` finishes, and release the result on the cluster.

    If `is_bounded`, only a few tasks per worker thread are submitted ahead of `consume`.
    """
    graph = _inline_unshared_values(HighLevelGraph.merge(*(task.dask for task in tasks.values())))
    progress = Progress(label, completed_count, completed_count + len(tasks))
    monitor, unsubmitted = _WorkerMonitor(client), iter(tasks)
    finished: SimpleQueue[int] = SimpleQueue()
    pending: dict[int, Future] = {}
    shared: list[Future] = []

    def submit_tasks(count: int) -> None:
        if not (indices := list(islice(unsubmitted, count))):
            return
        keys = [tasks[index].key for index in indices]
        subgraph = cull(graph, keys)[0]
        # Holding a future for each broadcast value sends it once, however many submissions use it.
        values = [key for key, node in subgraph.items() if is_bounded and isinstance(node, DataNode)]
        futures, value_futures = client.get(subgraph, [keys, values], sync=False)
        shared.extend(value_futures)
        graph.update(zip(values, value_futures, strict=True))
        for index, future in zip(indices, futures, strict=True):
            pending[index] = future
            future.add_done_callback(lambda _, index=index: finished.put(index))

    try:
        with show_progress(progress):
            indices: list[int] = []
            while progress.completed_count < progress.total_count:
                if (cancellation := job_cancellation.get()) and cancellation.is_set():
                    raise CancelledError
                with translate_errors():
                    # Validation precedes the gather, so no result of an invalid worker is consumed.
                    thread_count = monitor.count_threads()
                    futures = [pending.pop(index) for index in indices]
                    max_pending = _PENDING_PER_THREAD * max(1, thread_count) if is_bounded else len(tasks)
                    if len(pending) <= max_pending // 2:
                        submit_tasks(max_pending - len(pending))
                    results = _gather_results(client, futures, monitor)
                for index, result in zip(indices, results, strict=True):
                    consume(index, result)
                    progress.completed_count += 1
                del futures, results
                indices = _drain_queue(finished) if pending else []
    finally:
        for future in (*pending.values(), *shared):
            future.release()


class _WorkerMonitor:
    """Reports a cluster without workers. The wait for its first worker has no timeout: jobs may be queued."""

    def __init__(self, client: Client) -> None:
        self.client = client
        self.idle_since: float | None = None
        self.timeout = float(os.environ.get("GWASBMA_WORKER_TIMEOUT", WORKER_TIMEOUT))

    def count_threads(self) -> int:
        thread_count = validate_workers(self.client)
        had_workers = bool(_states[self.client].validated_workers)
        if thread_count:
            self.idle_since = None
        elif self.idle_since is None:
            self.idle_since = time.monotonic()
            if had_workers:
                log.warning(
                    f"All workers have left the cluster. Waiting up to {self.timeout:g} s for another."
                )
            else:
                log.info("The cluster has no workers yet. Waiting for the first.")
        elif had_workers and time.monotonic() - self.idle_since > self.timeout:
            raise WorkerTimeoutError(
                f"The cluster has had no workers for {self.timeout:g} s (GWASBMA_WORKER_TIMEOUT). Check "
                "their logs and time limits, start new workers, and run the same command again."
            )
        return thread_count


def _gather_results(client: Client, futures: list[Future], monitor: _WorkerMonitor) -> list[Any]:
    """Return the results of `futures`. If the last worker leaves with them, `monitor` ends the wait."""

    async def gather_futures() -> list[Any]:
        return await client.gather(futures, asynchronous=True)

    loop: Any = client.loop  # Tornado does not declare `asyncio_loop` on its base class
    gathering = asyncio.run_coroutine_threadsafe(gather_futures(), loop.asyncio_loop)
    try:
        while not wait([gathering], _POLL_SECONDS).done and not gathering.cancelled():
            monitor.count_threads()
        return gathering.result()
    finally:
        gathering.cancel()


def _drain_queue(queue: SimpleQueue[int]) -> list[int]:
    """Return all queued items, waiting up to `_POLL_SECONDS` for the first."""
    items = []
    with suppress(Empty):
        items.append(queue.get(timeout=_POLL_SECONDS))
        while True:
            items.append(queue.get_nowait())
    return items


def _inline_unshared_values(layers: HighLevelGraph) -> dict[Any, Any]:
    """Move each value that one task uses into that task, so that Dask can assign it to any idle worker."""
    graph = dict(layers)
    tasks = {key: node for key, node in graph.items() if isinstance(node, Task)}
    use_counts = Counter(dependency for node in tasks.values() for dependency in node.dependencies)
    values: dict[Any, Any] = {
        key: node for key, node in graph.items() if isinstance(node, DataNode) and use_counts[key] == 1
    }
    return graph | {key: node.substitute(values) for key, node in tasks.items()}


@contextmanager
def translate_errors() -> Iterator[None]:
    """Raise a cluster's failures as `InputError`."""
    try:
        yield
    except (FileNotFoundError, PermissionError) as error:
        if not error.filename:
            raise
        raise _make_path_error("A worker", error.filename) from None
    except KilledWorker as error:
        raise InputError(
            f"{error.allowed_failures + 1} workers died while running {error.task!s}, for lack of memory "
            "or of gwasbma. Check their logs, give each more memory or fewer threads, and run the same "
            "command again."
        ) from None
    except CommClosedError, CancelledError, FutureCancelledError:
        raise InputError(
            "The scheduler was lost. Restart the cluster, and run the same command again."
        ) from None


def _make_path_error(process: str, path: str, *, exists: bool = False) -> InputError:
    return InputError(
        f"{process} {'has a different file at' if exists else 'cannot reach'} {path}. Workers read and write "
        "genotypes themselves: put them at a path that every machine shares, or use a store at a URL."
    )
