"""The seed, workers and checkpoint of one call of a verb."""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

from polyfilter.api.arguments import RunArguments, validate_count, validate_seed
from polyfilter.api.devices import CPU
from polyfilter.errors import InputError
from polyfilter.execution.cluster import open_executor
from polyfilter.execution.context import RunContext
from polyfilter.io.files import FilePath
from polyfilter.random.streams import generate_seed
lazy from polyfilter.storage.checkpoint import Checkpoint
lazy from polyfilter.storage.identity import RunIdentity

_MAX_THREAD_COUNT = 256
# Each task waits for the GPU on a thread, and the filters of all that wait form one batch.
_GPU_TASK_COUNT = 256


@contextmanager
def open_run(
    arguments: RunArguments,
    output_directory: FilePath | None,
    identify_run: Callable[[], RunIdentity],
) -> Iterator[RunContext]:
    """Yield the `RunContext` with the seed, workers and checkpoint that `arguments` request.

    Save the result inside the block, because the checkpoint is removed when it completes.
    """
    seed, checkpoint = validate_seed(arguments.seed), None
    thread_count = validate_count("threads", arguments.threads) or os.process_cpu_count() or 1
    if arguments.resume is not None and output_directory is not None:
        checkpoint = Checkpoint(Path(output_directory), identify_run(), seed, arguments.resume)
        seed = checkpoint.seed
    elif arguments.resume:
        raise InputError("--resume needs the directory of the stopped run. Give it with --out.")
    seed = generate_seed() if seed is None else seed
    with ExitStack() as stack:
        executor = stack.enter_context(open_executor(arguments.executor, arguments.scheduler))
        if arguments.device != CPU:
            executor = stack.enter_context(ThreadPoolExecutor(_GPU_TASK_COUNT))
        if checkpoint:
            checkpoint.seed = seed
            stack.enter_context(checkpoint.protect_run())
        thread_count = min(thread_count, _MAX_THREAD_COUNT)
        yield RunContext(seed, thread_count, arguments.progress, executor, checkpoint)
