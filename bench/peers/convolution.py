"""Sparse convolution in spconv's CPU build, and as gather, GEMM and scatter."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import torch
from harness import Array
from spconv.core import ConvAlgo
from spconv.pytorch import functional, ops

_CENTRE = 13

# Its backward pass asks for a CUDA stream even on the CPU, and never uses it.
ops.get_current_stream = lambda: 0


class Rulebook:
    """spconv's, for a 3x3x3 submanifold window or else a 2x2x2 one of stride 2."""

    def __init__(self, sites: Any, grid: list[int], submanifold: bool) -> None:
        size, stride, padding = (3, 1, 1) if submanifold else (2, 2, 0)
        window = [[value] * 3 for value in (size, stride, padding, 1, 0)]
        self.submanifold, self.inputs = submanifold, len(sites)
        self.grid = [side // stride for side in grid]
        self.sites, self.pairs, self.counts = ops.get_indice_pairs(
            sites, 1, grid, ConvAlgo.Native, *window, submanifold
        )

    def count(self, reverse: bool) -> int:
        return self.inputs if reverse else len(self.sites)

    @cached_property
    def taps(self) -> list[tuple[int, Any, Any]]:
        """(tap, rows read, rows written), without a submanifold's centre."""
        counts = self.counts.tolist()
        if self.submanifold:
            counts[_CENTRE:] = [0, *reversed(counts[:_CENTRE])]
        source, target = self.pairs
        return [
            (tap, source[tap, :count].long(), target[tap, :count].long())
            for tap, count in enumerate(counts)
            if count
        ]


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
    def forward(ctx: Any, x: Any, weights: Any, book: Rulebook, reverse: bool) -> Any:
        ctx.save_for_backward(x, weights)
        ctx.taps, ctx.centre = book.taps, book.submanifold
        if reverse:
            ctx.taps = [(tap, target, source) for tap, source, target in book.taps]
        shape = (book.count(reverse), weights.shape[2])
        y = x @ weights[_CENTRE] if ctx.centre else x.new_zeros(shape)
        for tap, source, target in ctx.taps:
            y.index_add_(0, target, x.index_select(0, source) @ weights[tap])
        return y

    @staticmethod
    def backward(ctx: Any, cotangent: Any) -> tuple[Any, Any, None, None]:
        x, weights = ctx.saved_tensors
        weights_grad = torch.zeros_like(weights)
        if ctx.centre:
            weights_grad[_CENTRE] = x.T @ cotangent
        x_grad = cotangent @ weights[_CENTRE].T if ctx.centre else torch.zeros_like(x)
        for tap, source, target in ctx.taps:
            gathered = cotangent.index_select(0, target)
            x_grad.index_add_(0, source, gathered @ weights[tap].T)
            weights_grad[tap] = x.index_select(0, source).T @ gathered
        return x_grad, weights_grad, None, None


CONVOLUTIONS = {"spconv": spconv, "gather-GEMM": gather_gemm_scatter}
