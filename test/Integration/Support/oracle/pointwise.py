"""Activations, elementary functions and arithmetic."""

import operator

import numpy as np
import scipy.special

from .registry import at, densify, is_sparse, like, reference, values, with_values


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


UNARY = {
    "abs": np.abs,
    "acos": np.arccos,
    "acosh": np.arccosh,
    "asin": np.arcsin,
    "asinh": np.arcsinh,
    "atan": np.arctan,
    "atanh": np.arctanh,
    "cast": lambda x: x.astype(np.float64),
    "ceil": np.ceil,
    "elu": lambda x, alpha=1, scale=1, input_scale=1: (
        scale * np.where(x > 0, x, alpha * (np.exp(input_scale * x) - 1))
    ),
    "erf": scipy.special.erf,
    "exp": np.exp,
    "expm1": np.expm1,
    "floor": np.floor,
    "full_like": lambda x, value=1: np.full_like(x, value),
    "hardtanh": lambda x, min_val=-1, max_val=1: np.clip(x, min_val, max_val),
    "isnan": np.isnan,
    "leaky_relu": lambda x, negative_slope=0.01: (
        np.maximum(x, 0) + negative_slope * np.minimum(x, 0)
    ),
    "log": np.log,
    "log1p": np.log1p,
    "log_sigmoid": lambda x: np.log(sigmoid(x)),
    "neg": np.negative,
    "pow": lambda x, exponent=2: x**exponent,
    "relu": lambda x: np.maximum(x, 0),
    "round": np.rint,
    "rsqrt": lambda x: x**-0.5,
    "sigmoid": sigmoid,
    "sign": lambda x: np.nan_to_num(np.sign(x)),
    "sin": np.sin,
    "sinh": np.sinh,
    "softplus": lambda x, beta=1, threshold=20: np.where(
        beta * x > threshold, x, np.log(1 + np.exp(beta * x)) / beta
    ),
    "softshrink": lambda x, lambd=0.5: x - np.clip(x, -lambd, lambd),
    "sqrt": np.sqrt,
    "square": np.square,
    "stop_gradient": lambda x: x,
    "tan": np.tan,
    "tanh": np.tanh,
    "trunc": np.trunc,
    "zeros_like": np.zeros_like,
}


@reference(*UNARY)
def _(x, op, **attrs):
    return with_values(x, UNARY[op](values(x), **attrs))


@reference("glu")
def _(x, dim=-1):
    a, b = np.split(x, 2, dim)
    return a * sigmoid(b)


@reference("add", "sub")
def _(a, b, op):
    y = getattr(operator, op)(densify(a), densify(b))
    return at(a.mask | b.mask, y) if is_sparse(a) and is_sparse(b) else y


@reference("mul")
def _(a, b):
    y = densify(a) * densify(b)
    masks = [x.mask for x in (a, b) if is_sparse(x)]
    return at(np.all(masks, 0), y) if masks else y


@reference("div")
def _(a, b):
    return like(a, densify(a) / densify(b))


@reference("bias_add")
def _(x, bias):
    return like(x, densify(x) + bias)
