"""Spreading small jobs over one process for each core."""

import multiprocessing
import os
import signal
import sys
import threading
from collections import deque
from collections.abc import Iterator, Sequence
from multiprocessing.connection import Connection, wait
from typing import Any, NamedTuple

import torch

from cllbench.grid.jobs import Job
from cllbench.grid.worker import JobResult, Progress, Worker
from cllbench.messages import say
from cllbench.methods.plugins import PluginFile, run_plugins

# A fork starts at once and shares the data. Elsewhere each process spends seconds on its imports.
START_METHOD = "fork" if sys.platform == "linux" else "spawn"
_LEAST_WORK_TO_SPAWN = 50_000_000


class _Running(NamedTuple):
    process: Any
    job: Job


def worth_spreading(jobs: Sequence[Job], may_spawn: bool) -> bool:
    pays_to_spawn = may_spawn and sum(job.work for job in jobs) >= _LEAST_WORK_TO_SPAWN
    return len(jobs) > 1 and (START_METHOD == "fork" or pays_to_spawn)


def processes_can_train() -> bool:
    """On a machine with an accelerator, torch refuses autograd in a fork made after any backward pass."""
    if START_METHOD != "fork":
        return True
    probe = multiprocessing.get_context("fork").Process(target=_try_autograd)
    probe.start()
    probe.join()
    if probe.exitcode:
        say("note: training in one process, as torch refuses autograd in its forks. --workers uses more")
    return not probe.exitcode


def _try_autograd() -> None:
    try:
        torch.ones((), requires_grad=True).mul(2).backward()
    except RuntimeError:
        sys.exit(1)


def spread(
    jobs: Sequence[Job], count: int, worker: Worker, plugins: Sequence[PluginFile], progress: Progress
) -> Iterator[tuple[Job, JobResult]]:
    """Yield each job with its result, as it finishes. One whose process dies is tried once more."""
    context: Any = multiprocessing.get_context(START_METHOD)
    # The longest first, so that none is left running alone at the end.
    waiting, retried = deque(sorted(jobs, key=lambda job: -job.work)), set[str]()
    running: dict[Any, _Running] = {}

    def start() -> None:
        ours, theirs = context.Pipe()
        process = context.Process(
            target=_serve, args=(theirs, worker, () if START_METHOD == "fork" else plugins)
        )
        process.start()
        theirs.close()
        assign(ours, process)

    def assign(connection: Connection, process: Any) -> None:
        running[connection] = _Running(process, waiting.popleft())
        connection.send(running[connection].job)

    def stop(connection: Any) -> None:
        process = running.pop(connection).process
        process.kill()
        process.join()
        connection.close()

    try:
        while waiting or running:
            while waiting and len(running) < count:
                start()
            connection: Any
            for connection in wait(running):
                process, job = running[connection]
                try:
                    message = connection.recv()
                except (EOFError, OSError):
                    stop(connection)
                    if job.name in retried:
                        cause = f"its process died twice, with status {process.exitcode}"
                        yield job, JobResult.failed(job, cause)
                    else:
                        retried.add(job.name)
                        waiting.appendleft(job)
                    continue
                if isinstance(message, BaseException):
                    raise message
                if not isinstance(message, JobResult):
                    progress(message)
                    continue
                if waiting:
                    assign(connection, process)
                else:
                    stop(connection)
                yield job, message
    finally:
        for connection in list(running):
            stop(connection)


def _serve(connection: Connection, worker: Worker, plugins: Sequence[PluginFile]) -> None:
    # The command alone answers Ctrl-C, and draws the progress bar.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    sys.stdout, sys.stderr = sys.__stdout__, sys.__stderr__
    threading.Thread(target=_end_with_parent, daemon=True).start()
    torch.set_num_threads(1)
    try:
        run_plugins(plugins)
        while True:
            result = worker.run(connection.recv(), connection.send)
            print(end="", flush=True)  # what a plug-in printed, before this process is killed
            connection.send(result)
    except (EOFError, ConnectionError):
        pass
    except BaseException as error:
        connection.send(error)


def _end_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)
