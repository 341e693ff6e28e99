"""The streaming engine: each block's result goes to a sink as soon as it is computed."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Protocol

import dask
import dask.threaded

from gwasbma.execution.tasks import create_task, get_active_client, get_thread_count, label_computation


class Sink(Protocol):
    """A consumer of block results, which arrive in any order and from any thread."""

    def restore_blocks(self, block_count: int) -> list[int]:
        """Return the indices of the blocks that remain to be computed."""

    def write_block(self, index: int, result: Any) -> None:
        """Store the `result` of block `index`."""


def map_blocks[SinkType: Sink](
    function: Callable[..., Any], blocks: Sequence[Sequence[Any]], sink: SinkType, *, label: str = "Working"
) -> SinkType:
    """Write `function(*block)` to `sink` for each of `blocks` that it lacks, and return `sink`.

    A block's arguments may be tasks or broadcast values. The calls run on the active `distributed` client,
    or else on threads. A few results per thread are outside the sink at any time.
    """
    indices = sink.restore_blocks(len(blocks))
    if client := get_active_client():
        from gwasbma.execution.client import stream_results

        tasks = {index: create_task(function, *blocks[index]) for index in indices}
        stream_results(client, tasks, sink.write_block, label, len(blocks) - len(indices), is_bounded=True)
        return sink

    def run_block(index: int, *arguments: Any) -> None:
        sink.write_block(index, function(*arguments))

    # After an error, leaving the pool waits for the running blocks, so none is written during the clean-up.
    with (
        label_computation(label, len(blocks) - len(indices)),
        ThreadPoolExecutor(get_thread_count()) as pool,
    ):
        writes = [create_task(run_block, index, *blocks[index]) for index in indices]
        dask.compute(*writes, traverse=False, scheduler=dask.threaded.get, pool=pool)
    return sink
