"""Sparse convolution in spconv's CPU build, and as gather, GEMM and scatter."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any
from unittest import mock

import torch
from harness import Array
from spconv.core import ConvAlgo
from spconv.pytorch import functional, ops

# Its backward pass asks for a CUDA stream even on the CPU, and never uses it.
ops.get_current_stream = lambda: 0


class Pairs:
    """spconv's rulebook, between `inputs` and `outputs` rows."""

    def __init__(
        self, pairs: Any, counts: Any, inputs: int, outputs: int, submanifold: bool
    ) -> None:
        self.pairs, self.counts, self.submanifold = pairs, counts, submanifold
        self.inputs, self.outputs = inputs, outputs

    def count(self, reverse: bool) -> int:
        return self.inputs if reverse else self.outputs

    @cached_property
    def taps(self) -> list[tuple[int, Any, Any]]:
        """(tap, rows read, rows written), without a submanifold's centre."""
        counts = self.counts.tolist()
        if self.submanifold:
            centre = len(counts) // 2
            counts[centre:] = [0, *reversed(counts[:centre])]
        source, target = self.pairs
        return [
            (tap, source[tap, :count].long(), target[tap, :count].long())
            for tap, count in enumerate(counts)
            if count
        ]


class Rulebook(Pairs):
    """For a 3x3x3 submanifold window or else a 2x2x2 one of stride 2."""

    def __init__(self, sites: Any, grid: list[int], submanifold: bool) -> None:
        size, stride, padding = (3, 1, 1) if submanifold else (2, 2, 0)
        window = [[value] * 3 for value in (size, stride, padding, 1, 0)]
        self.grid = [side // stride for side in grid]
        self.sites, pairs, counts = ops.get_indice_pairs(
            sites, 1, grid, ConvAlgo.Native, *window, submanifold
        )
        super().__init__(pairs, counts, len(sites), len(self.sites), submanifold)


def on_one_thread(call: Callable[[], Any]) -> Any:
    """spconv's threads race as they scatter, so it is checked without them."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        return call()
    finally:
        torch.set_num_threads(threads)


def to_spconv(sites: Array) -> Any:
    return torch.tensor(sites.T, dtype=torch.int32).contiguous()


def spconv(x: Any, kernel: Any, rulebook: Rulebook, reverse: bool = False) -> Any:
    """`kernel` is [kD, kH, kW, C, O]."""
    convolve = functional.indice_inverse_conv if reverse else functional.indice_conv
    if rulebook.submanifold:
        convolve = functional.indice_subm_conv
    weight = kernel.permute(4, 0, 1, 2, 3).contiguous()
    pairs = (rulebook.pairs, rulebook.counts, rulebook.count(reverse))
    return convolve(x, weight, *pairs, ConvAlgo.Native)


def gather_gemm_scatter(
    x: Any, kernel: Any, rulebook: Rulebook, reverse: bool = False
) -> Any:
    return _GatherGemmScatter.apply(x, kernel.flatten(0, 2), rulebook, reverse)


class _GatherGemmScatter(torch.autograd.Function):  # type: ignore[misc, unused-ignore]
    """Autograd alone would fill a whole gradient of x for each tap."""

    @staticmethod
    def forward(ctx: Any, x: Any, weights: Any, book: Pairs, reverse: bool) -> Any:
        ctx.save_for_backward(x, weights)
        ctx.taps, ctx.centre = book.taps, book.submanifold
        if reverse:
            ctx.taps = [(tap, target, source) for tap, source, target in book.taps]
        shape = (book.count(reverse), weights.shape[2])
        y = x @ weights[len(weights) // 2] if ctx.centre else x.new_zeros(shape)
        for tap, source, target in ctx.taps:
            y.index_add_(0, target, x.index_select(0, source) @ weights[tap])
        return y

    @staticmethod
    def backward(ctx: Any, cotangent: Any) -> tuple[Any, Any, None, None]:
        x, weights = ctx.saved_tensors
        weights_grad = torch.zeros_like(weights)
        if ctx.centre:
            weights_grad[len(weights) // 2] = x.T @ cotangent
        x_grad = (
            cotangent @ weights[len(weights) // 2].T
            if ctx.centre
            else torch.zeros_like(x)
        )
        for tap, source, target in ctx.taps:
            gathered = cotangent.index_select(0, target)
            x_grad.index_add_(0, source, gathered @ weights[tap].T)
            weights_grad[tap] = x.index_select(0, source).T @ gathered
        return x_grad, weights_grad, None, None


def with_gather_gemm(step: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """Makes spconv's layers convolve by `gather_gemm_scatter` during `step`."""

    def run(arguments: Any) -> Any:
        books: dict[Any, Pairs] = {}

        def convolve(
            name: str, x: Any, weight: Any, pairs: Any, counts: Any, rows: int, *_: Any
        ) -> Any:
            if pairs not in books:
                books[pairs] = Pairs(pairs, counts, len(x), rows, "subm" in name)
            kernel = weight.flatten(1, -2).permute(1, 2, 0)
            return _GatherGemmScatter.apply(x, kernel, books[pairs], "inverse" in name)

        names = "indice_conv", "indice_subm_conv", "indice_inverse_conv"
        patches: Any = {name: partial(convolve, name) for name in names}
        with mock.patch.multiple(functional, **patches):
            return step(arguments)

    return run


CONVOLUTIONS = {"spconv": spconv, "gather-GEMM": gather_gemm_scatter}
