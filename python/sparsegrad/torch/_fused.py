"""Rules for the fused ops that PyTorch chooses only on a GPU."""

from typing import Any

from .._values import Operand, Size, Value
from ._reductions import attend
from ._table import Context, aten, rule


@rule(aten._fused_rms_norm)
def _rms_norm(
    b: Context, x: Value, sizes: list[Size], weight: Value | None, eps: float | None
) -> list[Value]:
    if eps is None:
        eps = 2**-52 if x.element == "f64" else 2**-23
    mean = x.op("sgrad.square").reduce("mean", list(range(-len(sizes), 0)), True)
    scale = (mean + eps).op("sgrad.rsqrt")
    return [x * scale if weight is None else x * scale * weight, scale]


def _split_gates(
    gates: Value, bias: Value | None, state: Value, count: int
) -> list[Value]:
    gates, width = gates if bias is None else gates + bias, state.size(1)
    return [gates.slice(1, width * k, width * (k + 1)) for k in range(count)]


def _sigmoid(x: Value) -> Value:
    return x.op("sgrad.sigmoid")


def _tanh(x: Value) -> Value:
    return x.op("sgrad.tanh")


@rule(aten._thnn_fused_gru_cell)
def _gru_cell(
    b: Context,
    inputs: Value,
    hiddens: Value,
    state: Value,
    input_bias: Value | None,
    hidden_bias: Value | None,
) -> list[Value | None]:
    x = _split_gates(inputs, input_bias, state, 3)
    h = _split_gates(hiddens, hidden_bias, state, 3)
    reset, update = _sigmoid(x[0] + h[0]), _sigmoid(x[1] + h[1])
    new = _tanh(x[2] + reset * h[2])
    return [new + update * (state - new), None]


@rule(aten._thnn_fused_lstm_cell)
def _lstm_cell(
    b: Context,
    inputs: Value,
    hiddens: Value,
    cell: Value,
    input_bias: Value | None,
    hidden_bias: Value | None,
) -> list[Value | None]:
    gates = inputs + hiddens if input_bias is None else inputs + hiddens + input_bias
    admit, keep, new, show = _split_gates(gates, hidden_bias, cell, 4)
    cell = _sigmoid(keep) * cell + _sigmoid(admit) * _tanh(new)
    return [_sigmoid(show) * _tanh(cell), cell, None]


@rule(aten._scaled_dot_product_flash_attention.default)
def _flash_attention(
    b: Context,
    query: Value,
    key: Value,
    value: Value,
    dropout: Operand,
    is_causal: bool,
    _: bool,
    scale: Operand | None,
) -> list[Value | None]:
    return attend(b, query, key, value, dropout, is_causal, None, scale)


@rule(
    aten._scaled_dot_product_cudnn_attention.default,
    aten._scaled_dot_product_efficient_attention.default,
)
def _masked_attention(
    b: Context,
    query: Value,
    key: Value,
    value: Value,
    mask: Value | None,
    _: bool,
    dropout: Operand,
    is_causal: bool,
    *options: Any,
) -> list[Value | None]:
    return attend(b, query, key, value, dropout, is_causal, mask, scale=options[-1])
