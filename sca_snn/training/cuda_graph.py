"""Running a function as a CUDA graph, as a GPU runs small kernels faster than they launch."""

import contextlib
import functools
import gc
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence

import torch

from sca_snn.state_dict import StateDict

# Capturing costs about two steps, which a rare input shape would not repay.
REPEATS_BEFORE_RECORDING = 2
# Each graph holds its own activation memory, and a growing replay batch has many shapes.
MAX_GRAPHS = 8
CAPTURE_STREAM_INDEX = -1


class CUDAGraphRunner[T]:
    """Calls `function`, which must not synchronize with the GPU, with one graph per input shape.

    Create a new runner when the weights that `function` uses are replaced.
    """

    def __init__(self, function: Callable[[StateDict], T]) -> None:
        self.function = function
        self._call_counts = Counter[Hashable]()
        self._graphs: dict[Hashable, tuple[torch.cuda.CUDAGraph, StateDict, T]] = {}

    def __call__(self, tensors: StateDict) -> T:
        """The next call overwrites the result."""
        signature = tuple((name, tensor.shape) for name, tensor in tensors.items())
        if signature not in self._graphs:
            self._call_counts[signature] += 1
            is_warm = self._call_counts[signature] > REPEATS_BEFORE_RECORDING
            if not is_warm or len(self._graphs) == MAX_GRAPHS:
                return self._run_eagerly(tensors)
            graph = torch.cuda.CUDAGraph()
            inputs = {name: tensor.clone() for name, tensor in tensors.items()}
            stream = _get_stream(CAPTURE_STREAM_INDEX)
            with _pause_garbage_collection(), torch.cuda.graph(graph, stream=stream):
                self._graphs[signature] = graph, inputs, self.function(inputs)
        graph, inputs, result = self._graphs[signature]
        torch._foreach_copy_(list(inputs.values()), list(tensors.values()))
        graph.replay()
        return result

    def _run_eagerly(self, tensors: StateDict) -> T:
        # cuBLAS and cuDNN allocate a stream's workspace on first use, which cannot be captured.
        stream = _get_stream(CAPTURE_STREAM_INDEX)
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            result = self.function(tensors)
        torch.cuda.current_stream().wait_stream(stream)
        return result


@contextlib.contextmanager
def _pause_garbage_collection() -> Iterator[None]:
    """Destroying an earlier task's graph would invalidate a capture in progress."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def run_concurrently(functions: Sequence[Callable[[], None]], device: torch.device) -> None:
    """Call functions that modify disjoint tensors. On a GPU, each has its own stream."""
    if device.type != "cuda":
        for function in functions:
            function()
        return
    main_stream, streams = torch.cuda.current_stream(), [*map(_get_stream, range(len(functions)))]
    for function, stream in zip(functions, streams, strict=True):
        stream.wait_stream(main_stream)
        with torch.cuda.stream(stream):
            function()
    for stream in streams:
        main_stream.wait_stream(stream)


@functools.cache
def _get_stream(_index: int) -> torch.cuda.Stream:
    return torch.cuda.Stream()
