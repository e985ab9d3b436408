"""Replaying a training step as a CUDA graph."""

from collections.abc import Callable

import torch

# Libraries set themselves up, and a step makes its buffers, on the first calls. Neither may be captured.
_WARM_UP_CALLS = 3


class StepGraph:
    """Runs a step as a CUDA graph. The step must make the same calls, on the same tensors, every time."""

    def __init__(self) -> None:
        self._calls, self._stream = 0, torch.cuda.Stream()
        self._graph: torch.cuda.CUDAGraph | None = None

    def run(self, step: Callable[[], None]) -> None:
        self._calls += 1
        if self._calls <= _WARM_UP_CALLS:
            self._stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self._stream):
                step()
            torch.cuda.current_stream().wait_stream(self._stream)
            return
        if self._graph is None:
            self._graph = torch.cuda.CUDAGraph()
            # Capturing runs nothing. Other threads, such as a Dask worker's, may go on using CUDA.
            with torch.cuda.graph(self._graph, stream=self._stream, capture_error_mode="thread_local"):
                step()
        self._graph.replay()
