"""Dask tasks, which run on the active `distributed` client or else on threads."""

import sys
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from threading import Event
from typing import Any

import dask
import dask.threaded
from dask.base import get_scheduler
from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph
from dask.system import CPU_COUNT
from dask.task_spec import DataNode, List, Task, TaskRef
from dask.utils import funcname

from gwasbma.execution.errors import job_cancellation, make_version_error
from gwasbma.execution.progress import show_thread_progress
from gwasbma.version import __version__

_BYTES_PER_THREAD = 1 << 29


def create_task(function: Callable[..., Any], *arguments: Any) -> Any:
    """Return a lazy call of a module-level function. Arguments may be tasks, also inside lists or tuples."""
    # Not `dask.delayed`, which optimises and copies the graph behind every list of tasks that it receives.
    dependencies: list[Delayed] = []
    key, references = f"{funcname(function)}-{uuid.uuid4().hex}", _replace_tasks(arguments, dependencies)
    return _wrap_node(Task(key, call_in_version, __version__, function, *references), dependencies)


def _replace_tasks(arguments: Iterable[Any], dependencies: list[Delayed]) -> list[Any]:
    """Replace tasks with references, and add them to `dependencies`.

    A recursive closure would be a reference cycle, and so keep the tasks' inputs until garbage is collected.
    """
    replaced = []
    for argument in arguments:
        if isinstance(argument, Delayed):
            dependencies.append(argument)
            argument = TaskRef(argument.key)
        elif (
            type(argument) in (list, tuple)
            and (items := List(_replace_tasks(argument, dependencies))).dependencies
        ):
            argument = Task(None, type(argument), items)
        replaced.append(argument)
    return replaced


def call_in_version[Result](version: str, function: Callable[..., Result], *arguments: Any) -> Result:
    """Call `function` if this worker runs gwasbma `version`. Every release must keep this function's name."""
    if version != __version__:
        raise make_version_error("A worker", __version__, version)
    return function(*arguments)


def broadcast_value(value: Any) -> Any:
    """Wrap an argument of many tasks, so that it enters the graph once."""
    if dask.is_dask_collection(value):
        return dask.delayed(value)
    return _wrap_node(DataNode(f"{type(value).__name__}-{uuid.uuid4().hex}", value), [])


def _wrap_node(node: Task | DataNode, dependencies: list[Delayed]) -> Delayed:
    return Delayed(node.key, HighLevelGraph.from_collections(str(node.key), {node.key: node}, dependencies))


def get_active_client() -> Any:
    """Return the `distributed.Client` that Dask would use, or None. This never imports `distributed`."""
    return getattr(get_scheduler(), "__self__", None) if "distributed" in sys.modules else None


def get_thread_count() -> int:
    """Return the number of threads that this process may compute on."""
    return dask.config.get("num_workers", None) or CPU_COUNT


def compute_tasks(tasks: Iterable[Any], *, label: str) -> list[Any]:
    """Compute tasks or other Dask collections, and return their results in order."""
    if client := get_active_client():
        from gwasbma.execution.client import stream_results

        results = list(tasks)
        lazy = {
            index: dask.delayed(task) for index, task in enumerate(results) if dask.is_dask_collection(task)
        }
        stream_results(client, lazy, results.__setitem__, label)
        return results
    with label_computation(label):
        return list(dask.compute(*tasks, traverse=False))


def run_jobs[Result](
    function: Callable[..., Result], jobs: Iterable[tuple[Any, ...]], *, label: str
) -> list[Result]:
    """Call `function(*job)` for every job, in parallel."""
    return compute_tasks([create_task(function, *job) for job in jobs], label=label)


def run_nested_jobs[Result](
    function: Callable[..., Result], jobs: Sequence[tuple[Any, ...]], job_bytes: float, *, label: str
) -> list[Result]:
    """Call `function(*job)`, which computes tasks of its own, for several jobs at a time in this process.

    One job's tasks are then ready while another has too few. `job_bytes` is a running job's memory.
    """
    thread_count = get_thread_count()
    job_count = min(len(jobs), thread_count, int(thread_count * _BYTES_PER_THREAD / job_bytes))
    if job_count <= 1:
        return [function(*job) for job in jobs]
    job_pool, task_pool = map(dask.threaded.ContextAwareThreadPoolExecutor, (job_count, thread_count))
    # A local cluster pickles Dask's configuration to restart a worker, and a pool cannot be pickled.
    config, cancellation = {} if get_active_client() else {"pool": task_pool}, Event()
    tasks = [create_task(function, *job) for job in jobs]
    # After an error, closing `task_pool` ends the running jobs on threads, and `cancellation` on a cluster.
    with label_computation(label), dask.config.set(config), job_pool, task_pool:
        try:
            with job_cancellation.set(cancellation):
                return list(dask.compute(*tasks, traverse=False, scheduler=dask.threaded.get, pool=job_pool))
        finally:
            cancellation.set()


@contextmanager
def label_computation(label: str, completed_count: int = 0) -> Iterator[None]:
    """Wrap direct Dask calls: validate a cluster's workers or show progress, and limit BLAS threads."""
    with ExitStack() as stack:
        if client := get_active_client():
            from gwasbma.execution.client import translate_errors, validate_workers

            stack.enter_context(translate_errors())
            validate_workers(client)
        else:
            stack.enter_context(show_thread_progress(label, completed_count))
            if not dask.config.get("scheduler", None):
                # Otherwise Dask imports `distributed` only to search for a client.
                stack.enter_context(dask.config.set(scheduler=dask.threaded.get))
        stack.enter_context(_find_thread_pools(len(sys.modules)).limit(limits=1, user_api="blas"))
        yield


@lru_cache(1)
def _find_thread_pools(_module_count: int) -> Any:
    """Search the loaded libraries, which is slow. Only an import, which changes the count, can add one."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()
