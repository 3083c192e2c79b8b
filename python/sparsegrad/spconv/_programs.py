"""The functions behind eager layers. All sizes are dynamic, and a convolution is given
its rulebook, so a whole network needs only a few."""

from functools import cache
from typing import Any

from .._module import Function, compile
from ._window import VOXELS, Window


def _format(attributes: dict[str, Any]) -> str:
    def spell(value: Any) -> str:
        if isinstance(value, list):
            return f"array<i64: {', '.join(map(str, value))}>"
        return f'"{value}"' if isinstance(value, str) else str(value).lower()

    return "{" + ", ".join(f"{k} = {spell(v)}" for k, v in attributes.items()) + "}"


def _compile(name: str, text: str, element: str, cuda: bool) -> Function:
    aliases = f"""
    !voxels = tensor<?x?x?x?x?x{element}, {VOXELS}>
    !rows = tensor<?x?x{element}>"""
    return compile(aliases + text, device="cuda" if cuda else "cpu")[name]


@cache
def compile_search(window: Window, cuda: bool) -> Function:
    """From sites without channels to the output's and the rulebook."""
    op, kernel, attributes = window.get_search()
    text = f"""
    func.func @search(%x: !voxels) -> (!voxels, !sgrad.rulebook) {{
      %kernel = tensor.empty() : {kernel}
      %y, %rulebook = {op} %x, %kernel {_format(attributes)}
          : (!voxels, {kernel}) -> (!voxels, !sgrad.rulebook)
      return %y, %rulebook : !voxels, !sgrad.rulebook
    }}"""
    return _compile("search", text, "f32", cuda)


@cache
def compile_pairs(cuda: bool) -> Function:
    """Its second argument only makes the result a PyTorch tensor."""
    text = """
    func.func @pairs(%rulebook: !sgrad.rulebook, %_: tensor<0xi64>) -> tensor<3x?xi64> {
      %pairs = sgrad.rulebook_pairs %rulebook : (!sgrad.rulebook) -> tensor<3x?xi64>
      return %pairs : tensor<3x?xi64>
    }"""
    return _compile("pairs", text, "f32", cuda)


@cache
def compile_convolution(
    groups: int, reverse: bool, has_bias: bool, element: str, cuda: bool
) -> Function:
    """Takes the weight as [O, kD, kH, kW, C / groups]."""
    bias, bias_type = (", %bias", f", tensor<?x{element}>") if has_bias else ("", "")
    text = f"""
    !weight = tensor<?x?x?x?x?x{element}>
    func.func @convolve(%x: !voxels, %weight: !weight, %rulebook: !sgrad.rulebook
                        {bias}{bias_type.replace(",", ":")}) -> !rows {{
      %kernel = sgrad.transpose %weight {{perm = array<i64: 1, 2, 3, 4, 0>}}
          : (!weight) -> !weight
      %y = sgrad.rulebook_conv %x, %kernel, %rulebook{bias}
          {_format({"groups": groups, "reversed": reverse})}
          : (!voxels, !weight, !sgrad.rulebook{bias_type}) -> !voxels
      %rows = sgrad.values %y : (!voxels) -> !rows
      return %rows : !rows
    }}"""
    return _compile("convolve", text, element, cuda)


@cache
def compile_aggregate(kind: str, element: str, cuda: bool) -> Function:
    text = f"""
    !matrix = tensor<?x?x{element},
        #sparse_tensor.encoding<{{map = (i, j) -> (i: dense, j: compressed)}}>>
    func.func @aggregate(%a: !matrix, %x: !rows) -> !rows {{
      %y = sgrad.aggregate %a, %x {_format({"kind": kind})} : (!matrix, !rows) -> !rows
      return %y : !rows
    }}"""
    return _compile("aggregate", text, element, cuda)


@cache
def compile_pool(window: Window, kind: str, element: str, cuda: bool) -> Function:
    text = f"""
    func.func @pool(%x: !voxels) -> !rows {{
      %y, %rulebook = sgrad.sparse_pool3d %x {_format(window.get_pool(kind))}
          : (!voxels) -> (!voxels, !sgrad.rulebook)
      %rows = sgrad.values %y : (!voxels) -> !rows
      return %rows : !rows
    }}"""
    return _compile("pool", text, element, cuda)
