"""The geometry of a layer, in its own number of dimensions and in the dialect's."""

import operator
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeVar

T = TypeVar("T")
Sizes = int | Sequence[int]


def expand(name: str, value: Any, ndim: int, least: int) -> list[int]:
    """One number for each dimension."""
    is_list = hasattr(value, "__len__") and getattr(value, "ndim", 1) > 0
    numbers = [operator.index(n) for n in (value if is_list else [value] * ndim)]
    if len(numbers) != ndim or min(numbers) < least:
        raise ValueError(
            f"{name} must be one number or {ndim}, each at least {least}, but is {value}"
        )
    return numbers


def lift(items: Sequence[T], fill: T) -> list[T]:
    """The dialect's grids have three dimensions. A flatter one has the last ones."""
    return [fill] * (3 - len(items)) + list(items)


class Window(NamedTuple):
    """`kind` is "submanifold", "regular" or "generative"."""

    kind: str
    size: tuple[int, ...]
    stride: tuple[int, ...]
    padding: tuple[int, ...]
    dilation: tuple[int, ...]
    output_padding: tuple[int, ...]

    @staticmethod
    def unflatten(kind: str, numbers: Sequence[int]) -> "Window":
        ndim = len(numbers) // 5
        return Window(kind, *(tuple(numbers[k * ndim :][:ndim]) for k in range(5)))

    def flatten(self) -> list[int]:
        return [number for numbers in self[1:] for number in numbers]

    def is_pointwise(self) -> bool:
        """Whether it joins each site with itself alone."""
        ones, zeros = self.size + self.stride, self.padding + self.output_padding
        return max(ones) == 1 and max(zeros) == 0

    def get_output_shape(self, shape: Sequence[int]) -> list[int]:
        if self.kind == "submanifold":
            return list(shape)
        sizes = []
        for dim, n in enumerate(shape):
            size, stride, margins = (
                self.size[dim],
                self.stride[dim],
                2 * self.padding[dim],
            )
            if self.kind == "generative":
                # As in spconv, dilation does not widen the grid.
                n = (n - 1) * stride - margins + size + self.output_padding[dim]
            else:
                n = (n + margins - self.dilation[dim] * (size - 1) - 1) // stride + 1
            sizes.append(n)
        return sizes

    def get_attributes(self) -> dict[str, Any]:
        return {
            "stride": lift(self.stride, 1),
            "padding": lift(self.padding, 0),
            "dilation": lift(self.dilation, 1),
        }

    def get_search(self) -> tuple[str, str, dict[str, Any]]:
        """A convolution of no channels that gives the rulebook: its name, its kernel's
        type and its attributes."""
        kernel = f"tensor<{'x'.join(map(str, lift(self.size, 1)))}x0x0xf32>"
        attributes = self.get_attributes()
        if self.kind != "generative":
            attributes["subm"] = self.kind == "submanifold"
            return "sgrad.sparse_conv3d", kernel, attributes
        axes = zip(self.size, self.dilation, self.output_padding, strict=True)
        extras = [extra - (size - 1) * (dilation - 1) for size, dilation, extra in axes]
        attributes["output_padding"] = lift(extras, 0)
        return "sgrad.sparse_conv_generative3d", kernel, attributes

    def get_pool(self, kind: str) -> dict[str, Any]:
        """The attributes of `sgrad.sparse_pool3d`."""
        return {
            **self.get_attributes(),
            "kernel_size": lift(self.size, 1),
            "kind": kind,
        }
