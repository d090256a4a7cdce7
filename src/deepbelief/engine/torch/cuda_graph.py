"""Replay of a training step as a CUDA graph, which replaces its kernel launches with one launch."""

from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

import torch

# Libraries allocate memory and compile kernels on first use, which cannot be captured.
_WARMUP_CALL_COUNT = 2


class _CapturedGraph(NamedTuple):
    graph: torch.cuda.CUDAGraph
    static_inputs: list[torch.Tensor]


class CapturedStep:
    """Captures a graph of `step` after `_WARMUP_CALL_COUNT` calls with equal argument shapes."""

    def __init__(self, step: Callable[..., None], generator: torch.Generator) -> None:
        self._step = step
        self._generator = generator
        self._call_counts: Counter[tuple[torch.Size, ...]] = Counter()
        self._captures: dict[tuple[torch.Size, ...], _CapturedGraph] = {}

    def __call__(self, *arguments: torch.Tensor) -> None:
        shapes = tuple([argument.shape for argument in arguments])
        if shapes not in self._captures:
            self._call_counts[shapes] += 1
            if self._call_counts[shapes] <= _WARMUP_CALL_COUNT:
                self._step(*arguments)
                return
            static_inputs = [argument.clone() for argument in arguments]
            self._captures[shapes] = self._capture_graph(static_inputs)
        graph, static_inputs = self._captures[shapes]
        for static_input, argument in zip(static_inputs, arguments, strict=True):
            static_input.copy_(argument)
        graph.replay()

    def _capture_graph(self, static_inputs: list[torch.Tensor]) -> _CapturedGraph:
        with torch.cuda.device(static_inputs[0].device):
            graph = torch.cuda.CUDAGraph()
            capture_stream = torch.cuda.Stream()
            graph.register_generator_state(self._generator)
            capture_stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(capture_stream):
                graph.capture_begin(capture_error_mode="thread_local")
                try:
                    self._step(*static_inputs)
                finally:
                    graph.capture_end()
            torch.cuda.current_stream().wait_stream(capture_stream)
        return _CapturedGraph(graph, static_inputs)
