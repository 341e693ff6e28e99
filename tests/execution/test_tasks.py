"""Tasks, and jobs that compute tasks of their own."""

import gc
import pickle
import threading
import time
import weakref
from contextlib import nullcontext

import dask
import numpy as np
import pytest
from distributed import Client

from gwasbma.execution.tasks import broadcast_value, compute_tasks, create_task, run_jobs, run_nested_jobs


def test_inputs_are_freed_without_the_garbage_collector():
    """The command line almost never collects garbage, so a cycle would keep every trait's panel."""
    values = np.ones(3)
    reference, task = weakref.ref(values), create_task(np.sum, [broadcast_value(values)])
    gc.disable()
    try:
        assert compute_tasks([task, create_task(np.sum, [broadcast_value(values)])], label="") == [3, 3]
        del values, task
        assert reference() is None
    finally:
        gc.enable()


@pytest.mark.parametrize(("job_bytes", "expected_thread_count"), [(1, 2), (1 << 30, 1)])
def test_nested_jobs_overlap_if_they_fit_in_memory(job_bytes, expected_thread_count):
    barrier, threads = threading.Barrier(expected_thread_count), set()

    def sum_squares(count):
        barrier.wait(timeout=600)
        threads.add(threading.get_ident())
        return sum(run_jobs(pow, [(index, 2) for index in range(count)], label=""))

    with dask.config.set(num_workers=2):
        assert run_nested_jobs(sum_squares, [(2,), (3,), (4,), (5,)], job_bytes, label="") == [1, 5, 14, 30]
    assert len(threads) == expected_thread_count


def test_nested_jobs_let_a_local_cluster_restart_its_workers(cluster):
    """`distributed` pickles this configuration for every process that it starts."""
    with Client(cluster.address), dask.config.set(num_workers=2):
        assert all(run_nested_jobs(lambda: pickle.dumps(dask.config.global_config), [(), ()], 1, label=""))


@pytest.mark.parametrize("executor", ["threads", "workers"])
def test_an_interrupt_stops_the_running_nested_jobs(executor, request):
    barrier, finished = threading.Barrier(2), []

    def run_job(is_interrupted):
        barrier.wait(timeout=600)
        if is_interrupted:
            raise KeyboardInterrupt
        for _ in range(100):
            run_jobs(time.sleep, [(0.05,)], label="")
        finished.append(True)

    client = Client(request.getfixturevalue("cluster").address) if executor == "workers" else nullcontext()
    with client, dask.config.set(num_workers=2), pytest.raises(KeyboardInterrupt):
        run_nested_jobs(run_job, [(False,), (True,)], 1, label="")
    assert not finished
