"""One row for each way to use an op. A new op joins here, and in the folder oracle.

test_ops.py checks each row's values against the op's NumPy reference and its
gradients against finite differences, in first and second order. It then repeats the
row in f32, with dynamic sizes, unoptimised and under the CUDA harness.
"""

from dataclasses import dataclass, replace

import numpy as np
from harness import Draw, Scalar, Tensor, tensor_type


@dataclass(frozen=True)
class Result:
    """A result's type; by default it holds the operands' floats."""

    shape: tuple
    layout: str | None = None
    sparse_rank: int = 0
    element: str | None = None

    def type(self, element):
        return tensor_type(
            self.shape, self.element or element, self.layout, self.sparse_rank
        )


@dataclass(frozen=True)
class Row:
    op: str
    operands: list
    results: list
    attrs: dict
    # Operands that finite differences would move, but that have no gradient.
    fixed: tuple = ()
    # Whether f32 and f64 give the same, as random draws do not.
    same_in_f32: bool = True
    # The op and attributes that make a rulebook from the first operand.
    prelude: tuple = ()

    def to(self, dtype):
        return replace(self, operands=[operand.to(dtype) for operand in self.operands])

    @property
    def wrt(self):
        return [
            i for i, x in enumerate(self.operands) if x.is_float and i not in self.fixed
        ]

    def result_types(self):
        floats = [x.data.dtype for x in self.operands if x.is_float]
        element = "f32" if floats and floats[-1] == np.float32 else "f64"
        return [r if isinstance(r, str) else r.type(element) for r in self.results]

    def function(self, name="main", dynamic=False):
        types = [operand.type(dynamic) for operand in self.operands]
        parameters = ", ".join(f"%a{i}: {t}" for i, t in enumerate(types))
        operands, results = [f"%a{i}" for i in range(len(types))], self.result_types()
        body = ""
        if self.prelude:
            op, attrs = self.prelude
            pooled = results[0] if types[1:] else VOXELS.type("f64")
            body = f"  %x, %rules = sgrad.{op} %a0 {format_attrs(attrs)} : ({types[0]}) -> ({pooled}, {RULEBOOK})\n"
            operands = with_rulebook(operands, "%x", "%rules")
            types = with_rulebook(types, pooled, RULEBOOK)
        body += f"  %r:{len(results)} = sgrad.{self.op} {', '.join(operands)} {format_attrs(self.attrs)}"
        body += f" : ({', '.join(types)}) -> ({', '.join(results)})\n"
        returned = ", ".join(t for t in results if t != RULEBOOK)
        names = ", ".join(f"%r#{i}" for i, t in enumerate(results) if t != RULEBOOK)
        return f"func.func @{name}({parameters}) -> ({returned}) {{\n{body}  return {names} : {returned}\n}}\n"


def with_rulebook(operands, x, rulebook):
    """A row's operands once its prelude has run. A bias follows the rulebook."""
    return [x, operands[1], rulebook, *operands[2:]] if operands[1:] else [rulebook]


def format_attr(key, value):
    if key == "reduction":
        return f"#sgrad.reduction<{value}>"
    if isinstance(value, list | tuple):
        element = "f64" if key == "coefficients" else "i64"
        return f"array<{element}{': ' * bool(value)}{', '.join(map(str, value))}>"
    if isinstance(value, float):
        # MLIR wants a decimal point, which 1e-05 lacks.
        return f"{value:.17e}" if "e" in repr(value) else repr(value)
    return f'"{value}"' if isinstance(value, str) else str(value).lower()


def format_attrs(attrs):
    pairs = [f"{key} = {format_attr(key, value)}" for key, value in attrs.items()]
    return f"{{{', '.join(pairs)}}}"


def dense(rank, element=None):
    return Result((None,) * rank, element=element)


def sparse(layout, sparse_rank=2, block=0):
    return Result((None,) * (sparse_rank + block), layout, sparse_rank)


def like(x):
    if not x.layout:
        return dense(x.data.ndim)
    return sparse(x.layout, x.mask.ndim, x.data.ndim - x.mask.ndim)


def index(value):
    return Scalar("index", value)


RULEBOOK = "!sgrad.rulebook"
SEARCHES = ("farthest_points", "knn", "neighbor_list", "radius")
SEED = Scalar("i64", 7)
ROWS, ROWS_WITHOUT_GRADIENT = [], []
draw = Draw(0)
D, S, K = draw.dense, draw.sparse, draw.indices


def row(op, operands, results=None, *, fixed=(), same_in_f32=True, prelude=(), **attrs):
    results = results or like(operands[0])
    results = results if isinstance(results, list) else [results]
    ROWS.append(Row(op, operands, results, attrs, fixed, same_in_f32, prelude))


def row_without_gradient(op, operands, result, *, prelude=(), **attrs):
    results = result if isinstance(result, list) else [result]
    ROWS_WITHOUT_GRADIENT.append(Row(op, operands, results, attrs, prelude=prelude))


# Functions of one number, on a sparse tensor where they keep zero.
POSITIVE, UNIT = {"low": 0.2, "high": 3.0}, {"low": -0.9, "high": 0.9}
for name in (
    "relu",
    "tanh",
    "abs",
    "neg",
    "square",
    "expm1",
    "sin",
    "sinh",
    "asinh",
    "atan",
):
    row(name, [S("csr", 4, 5)])
for name in ("tan", "asin", "atanh", "log1p"):
    row(name, [S("coo", 4, 5, **UNIT)])
for name in ("sigmoid", "log_sigmoid", "exp", "relu"):
    row(name, [D(3, 5)])
row("sqrt", [S("csc", 4, 5, block=(2,), **POSITIVE)])
row("rsqrt", [D(7, **POSITIVE)])
row("log", [D(7, **POSITIVE)])
row("pow", [S("csr", 4, 5, **POSITIVE)], exponent=1.7)
row("pow", [D(7, **POSITIVE)], exponent=-2.0)
row("elu", [D(3, 5)], alpha=1.5, scale=1.1, input_scale=0.7)
row("hardtanh", [S("csr", 4, 5)], min_val=-0.5, max_val=1.25)
row("leaky_relu", [D(3, 5)], negative_slope=0.2)
row("softplus", [D(3, 5)], beta=2.0, threshold=3.0)
row("softshrink", [D(3, 5)], lambd=0.4)
row("glu", [D(4, 3)], dim=0)
row(
    "rrelu_with_noise",
    [D(3, 5), SEED],
    [dense(2), dense(2)],
    training=True,
    same_in_f32=False,
)
row("dropout", [S("csr", 5, 6), SEED], p=0.3)
row("dropout", [D(5, 6), SEED, Scalar("i1", 1)])
row("cast", [S("coo", 4, 5)])
row("zeros_like", [S("csr", 4, 5)])

# Arithmetic.
for name in ("add", "sub", "mul"):
    row(name, [D(3, 1, 4), D(2, 1)])
    row(name, [S("csr", 4, 5), S("csc", 4, 5)])
    row(
        name,
        [D(1, 5, 1), S("coo", 4, 5, block=(2,))],
        sparse("coo", 2, 1) if name == "mul" else dense(3),
    )
row("div", [D(3), D(2, 3, **POSITIVE)], dense(2))
row("div", [S("csr", 4, 5), D(4, 1, **POSITIVE)])
row("mul", [S("csr", 4, 5), D()])
row("bias_add", [D(2, 3), D(3)])
row("bias_add", [S("csc", 4, 5), D(5)])
row("bias_add", [S("coo", 3, 4, block=(2,)), D(2)])

# Making and reading sparse tensors.
row(
    "create_coo",
    [K(3, 2, 12), D(12, 2), index(3), index(4), index(2)],
    sparse("coo", 2, 1),
)
row(
    "create_csr",
    [Tensor(np.array([0, 3, 3, 7], np.int32)), K(4, 7), D(7)],
    Result((3, 4), "csr", 2),
)
row("values", [S("csc", 4, 5)], dense(1))
PATTERN = S("csr", 4, 5)
row("with_values", [PATTERN, D(PATTERN.mask.sum(), 3)], sparse("csr", 2, 1))
row("filter", [PATTERN, Tensor(np.arange(PATTERN.mask.sum()) % 3 > 0)])
row("to_dense", [S("csr", 2, 3, 4)], dense(3))
row("to_sparse", [D(3, 4, 2)], sparse("csc", 2, 1))
row("convert", [S("coo", 4, 5)], sparse("csc"))
row("convert", [S("coo", 4, 5, density=0.2)], sparse("coo", 1, 1))
row("convert", [S("coo", 5, block=(2, 3))], sparse("csr", 2, 1))
row("mask_as", [D(4, 5), S("csc", 4, 5)], sparse("csc"))
row("mask_as", [S("csc", 4, 5), S("coo", 4, 5)], sparse("coo"))

# Products.
for left, right in [
    ("csr", None),
    ("csc", None),
    (None, "coo"),
    (None, "csc"),
    (None, None),
    ("csr", "csc"),
]:
    a, b = (
        S(layout, *shape) if layout else D(*shape)
        for layout, shape in ((left, (4, 5)), (right, (5, 3)))
    )
    row("matmul", [a, b], sparse("csr") if left and right else dense(2))
    if not (left and right):
        row("addmm", [D(4, 1) if right else D(3), a, b], dense(2), alpha=0.7, beta=-1.2)
row("matmul", [S("csr", 2, 4, 5), D(2, 5, 3)], dense(3))
row("matmul", [S("coo", 2, 4, 5), S("coo", 2, 5, 3)])
row("matmul", [D(2, 4, 5), D(2, 5, 3)])
row("matmul", [S("csr", 4, 5), D(5)], dense(1))
row("matmul", [S("csr", 4, 5), S("coo", 5)], sparse("coo", 1))
row("masked_matmul", [D(4, 3), D(3, 5), S("csc", 4, 5)], sparse("csc"))
row("masked_matmul", [D(2, 4, 3), D(2, 3, 5), S("csr", 2, 4, 5)], sparse("csr", 3))
for kind in ("sum", "mean", "max", "min"):
    row("aggregate", [S("csr", 5, 4, block=(2,)), D(4, 2, 3)], dense(3), kind=kind)
row("aggregate", [S("csc", 5, 4), D(4, 2, 3)], dense(3), kind="max")
row("aggregate", [S("csc", 5, 4, block=(2,)), D(4, 3)], dense(3), kind="mean")
TRAINING = [SEED, Scalar("i1", 1)]
row(
    "attention",
    [S("csr", 5, 4), D(5, 2, 3), D(4, 2, 3), D(4, 2, 2), *TRAINING],
    [dense(3), dense(2)],
    scale=0.6,
    p=0.25,
)
row(
    "attention",
    [S("coo", 5, 4), D(5), D(4), D(4, 3), *TRAINING],
    [dense(2), dense(1)],
    additive=True,
    negative_slope=0.2,
)

# Reductions and normalisation.
for name in ("sum", "mean", "max", "min"):
    row(name, [D(3, 4, 2)], dense(3), dims=[0, -1], keep_dims=True)
    row(name, [D(40, 3)], dense(0))
for name in ("sum", "mean"):
    row(name, [S("csc", 4, 5, block=(2,))], dense(1), dims=[0, 2])
    row(name, [S("coo", 3, 4, 2)], dense(2), dims=[1])
for name in ("softmax", "log_softmax"):
    row(name, [D(40, 3)], dim=0)
    row(name, [S("csr", 4, 5, block=(2,))], dim=0)
    row(name, [S("csr", 2, 4, 5)])
    row(name, [S("coo", 4, block=(3,))])
row(
    "batch_norm",
    [D(5, 3, 8), D(3), D(3)],
    [dense(3), dense(1), dense(1)],
    channel_dim=1,
)
row(
    "batch_norm",
    [S("coo", 3, 4, block=(2,)), D(2), D(2)],
    [sparse("coo", 2, 1), dense(1), dense(1)],
)
row(
    "batch_norm_inference",
    [S("coo", 3, 4, block=(2,)), D(2), D(2), D(2), D(2, **POSITIVE)],
)

# Rearranging and indexing.
row("transpose", [D(2, 3, 4)], perm=[1, 2, 0])
row("transpose", [S("csr", 4, 5)])
row("transpose", [S("coo", 2, 3, 4, block=(2, 3))], perm=[2, 0, 1, 4, 3])
row("reshape", [D(2, 6), index(4)], Result((None, 3)))
row("reshape", [S("csc", 4, 6, block=(2,))], Result((2, 3, 4, 1, 2), "coo", 3))
row("concat", [D(2, 3), D(2, 1), D(2, 2)], dim=-1)
row("concat", [S("csr", 4, 2), S("csc", 4, 3)], dim=1)
row("concat", [S("coo", 5, block=(2,)), S("coo", 5, block=(1,))], dim=1)
row("slice", [D(3, 7), index(1), index(6)], dim=1, step=2)
row("slice", [S("csr", 7, 4), index(2), index(7)], step=2)
row("gather", [D(3, 4, 2), K(4, 6, dtype=np.int32)], dim=1)
row("gather", [S("csr", 4, 5), K(4, 6)])
row("gather", [S("csr", 4, 5, block=(2,)), K(5, 6)], dim=1)
row("scatter_add", [D(3, 4), K(4, 6), D(3, 6)], dim=1)

# Other rows keep their operands if these draw from a generator of their own.
segments = Draw(1)
TARGETS = Tensor(np.array([3, 0, 3, 1, 3, 0]))
for kind in ("sum", "mean", "max", "min", "prod"):
    operands = [segments.dense(4, 2), TARGETS, segments.dense(6, 2)]
    row("scatter_reduce", operands, kind=kind, include_self=False)
    operands = [segments.dense(2, 4), TARGETS, segments.dense(2, 6)]
    row("scatter_reduce", operands, kind=kind, dim=-1)
row("segment_softmax", [segments.dense(6, 2), TARGETS, index(5)])
row(
    "segment_softmax",
    [segments.dense(2, 6), segments.indices(3, 6, dtype=np.int32), index(3)],
    dim=1,
)
row("segment_matmul", [segments.dense(6, 2), segments.dense(5, 2, 3), TARGETS])
SORTED = Tensor(np.array([0, 0, 2, 2], np.int32))
row("segment_matmul", [segments.dense(4, 3), segments.dense(3, 3, 1), SORTED])


def polynomial(rows, widths, count, *terms):
    """A term is a coefficient, a number of channels, and runs without their counts."""
    runs = list(dict.fromkeys((*run, n) for _, n, *own in terms for run in own))
    degree = max((len(term) - 3 for term in terms), default=0)
    table = [
        [runs.index((*run, n)) for run in own] + [-1] * (degree + 1 - len(own))
        for _, n, *own in terms
    ]
    row(
        "polynomial",
        [polynomials.dense(rows, width) for width in widths[:count]],
        [dense(2)] * (len(widths) - count),
        widths=widths,
        runs=[number for run in runs for number in run],
        terms=[number for term in table for number in term],
        coefficients=[term[0] for term in terms],
        degree=degree,
    )


polynomials = Draw(29)
# A vector for each of 2 channels, crossed with one that they share.
polynomial(
    3,
    [4, 2, 2],
    2,
    (1.0, 2, (2, 0, 1), (0, 0, 1), (1, 1, 0)),
    (-1.0, 2, (2, 0, 1), (0, 2, 1), (1, 0, 0)),
)
# Strides, a sum over channels, overlapping runs, a power, a constant and like terms.
polynomial(
    9,
    [7, 3, 8, 2],
    2,
    (0.5, 3, (2, 1, 2), (0, 0, 3), (1, 0, 1), (0, 0, 3)),
    (-1.5, 3, (3, 1, 0), (1, 0, 1), (0, 6, 0)),
    (2.0, 4, (2, 2, 1)),
    (0.25, 3, (3, 1, 0), (0, 6, 0), (1, 0, 1)),
    (1.0, 1, (2, 7, 0), (1, 2, 0)),
)
polynomial(2, [2, 3], 1)

# Losses.
PROBABILITY = {"low": 0.05, "high": 0.95}
for name in ("l1_loss", "mse_loss", "smooth_l1_loss", "soft_margin_loss"):
    row(name, [D(3, 4), D(3, 4)], dense(0))
row("smooth_l1_loss", [D(3, 4), D(3, 4)], reduction="none", beta=0.5)
row(
    "binary_cross_entropy",
    [D(3, 4, **PROBABILITY), D(3, 4, **PROBABILITY), D(4)],
    dense(0),
)
row("nll_loss", [D(6, 4), K(4, 6), D(4, **POSITIVE)], dense(0), ignore_index=1)
row("nll_loss2d", [D(2, 3, 2, 4), K(3, 2, 2, 4)], dense(3), reduction="none")
row(
    "multi_margin_loss",
    [D(5, 4), K(4, 5), D(4)],
    dense(0),
    p=2,
    margin=0.7,
    reduction="sum",
)
row(
    "multilabel_margin_loss",
    [D(2, 4), Tensor(np.array([[3, 0, -1, 1], [2, -1, 0, 0]]))],
    dense(0),
)

# Pooling, folding and dense convolutions.
for rank, image in ((2, (5, 6)), (3, (3, 4, 3))):
    pool = {"kernel_size": [3], "stride": [2], "padding": [1], "ceil_mode": True}
    row(f"avg_pool{rank}d", [D(2, *image)], **pool, count_include_pad=rank == 2)
    row(
        f"max_pool{rank}d",
        [D(1, 2, *image)],
        [dense(rank + 2), dense(rank + 2, "i64")],
        **pool,
    )
    # Windows that do not overlap have a gradient of their own.
    for apart in {}, {"padding": [1]}, {"stride": [3], "dilation": [2]}:
        results = [dense(rank + 1), dense(rank + 1, "i64")]
        row(f"max_pool{rank}d", [D(2, *image)], results, kernel_size=[2], **apart)
    places = draw.random.permutation(4**rank)[: 2**rank].reshape(1, *[2] * rank)
    row(
        f"max_unpool{rank}d", [D(*places.shape), Tensor(places)], output_size=[4] * rank
    )
    window = [2] * rank
    row(
        f"conv{rank}d",
        [D(2, 2, *image), D(3, 2, *window), D(3)],
        stride=[2],
        padding=[1],
    )
    row(
        f"conv_dilated{rank}d",
        [D(2, *image), D(3, 2, *window)],
        dilation=[2],
        kernel_size=window,
    )
    row(
        f"conv_transpose{rank}d",
        [D(1, 2, *window), D(2, 3, *window), D(3)],
        stride=[rank - 1],
        dilation=[2],
        output_padding=[1],
    )
row(
    "conv_depthwise2d",
    [D(2, 2, 5, 6), D(4, 1, 3, 2), D(4)],
    stride=[1, 2],
    padding=[1, 0],
)
FOLD = {"kernel_size": [2, 3], "stride": [2, 1], "padding": [1, 0], "dilation": [1, 2]}
row("im2col", [D(2, 2, 5, 6)], dense(3), **FOLD)
row("col2im", [D(12, 6)], dense(3), output_size=[5, 6], **FOLD)

# Voxels.
VOXELS = sparse("coo", 4, 1)
CLOUD = S("coo", 2, 5, 4, 5, block=(4,), density=0.15)
row("sparse_conv3d", [CLOUD, D(3, 1, 3, 2, 6)], [VOXELS, RULEBOOK], subm=True, groups=2)
row(
    "sparse_conv3d",
    [CLOUD, D(2, 2, 3, 4, 3)],
    [VOXELS, RULEBOOK],
    stride=[2],
    padding=[0, 1, 1],
    ceil_mode=True,
)
row(
    "sparse_max_pool3d",
    [CLOUD],
    [VOXELS, RULEBOOK],
    kernel_size=[3],
    stride=[2],
    padding=[1],
)
POOL = ("sparse_max_pool3d", {"kernel_size": [2]})
row("sparse_conv_transpose3d", [CLOUD, D(2, 2, 2, 4, 3)], VOXELS, prelude=POOL)
row("sparse_conv3d", [CLOUD, D(1, 3, 1, 4, 2), D(2)], [VOXELS, RULEBOOK], subm=True)
row("sparse_conv_transpose3d", [CLOUD, D(2, 2, 2, 4, 1), D(1)], VOXELS, prelude=POOL)
row(
    "sparse_conv_generative3d",
    [CLOUD, D(2, 1, 3, 2, 2), D(2)],
    [VOXELS, RULEBOOK],
    stride=[2, 1, 2],
    padding=[0, 1, 1],
    output_padding=[1, 0, -1],
    dilation=[1, 1, 2],
    groups=2,
)
row(
    "rulebook_conv",
    [CLOUD, D(2, 2, 2, 2, 4), D(4)],
    VOXELS,
    prelude=POOL,
    groups=2,
    reversed=True,
)
for kind in ("mean", "sum", "max"):
    row("global_pool", [CLOUD], dense(2), kind=kind)
    row(
        "sparse_pool3d",
        [CLOUD],
        [VOXELS, RULEBOOK],
        kernel_size=[2, 3, 2],
        stride=[2],
        padding=[1],
        dilation=[2, 1, 1],
        kind=kind,
    )
GRID = [Tensor(np.full(3, -1.5)), Tensor(np.array([1.0, 1.5, 2.0]))]
row(
    "voxelize",
    [D(30, 3), D(30, 2), K(2, 30), *GRID],
    [Result((2, 3, 2, 2, 2), "coo", 4), dense(1, "i64")],
    fixed=(0, 3, 4),
)

# Running sums and broadcasts.
row("cumsum", [D(3, 5)])
row("cumsum", [D(2, 40, 2)], dim=1, reverse=True)
row("broadcast", [D(3, 1), index(2)], Result((None, 3, 4)))

# What Paddle and PyTorch have on sparse tensors.
peers = Draw(2)
PD, PS = peers.dense, peers.sparse
row("acos", [PS("csr", 4, 5, **UNIT)])
row("acosh", [PS("csc", 4, 5, low=1.2, high=3.0)])
for name in ("erf", "sign", "floor", "ceil", "trunc", "round"):
    row(name, [PD(3, 5)])
    row(name, [PS("coo", 4, 5, block=(2,))])
row("full_like", [PS("csr", 4, 5)], value=2.5)
row("full_like", [PD(3, 2)])
row("div", [PS("csr", 4, 5), PS("csc", 4, 5, density=1, **POSITIVE)])
DIVISOR = PS("coo", 4, 5, block=(2,), **POSITIVE)
row("div", [replace(DIVISOR, data=np.sin(DIVISOR.data)), DIVISOR])
FACTORS = [PS("csr", 4, 5, density=0.25), PS("coo", 5, 3, density=0.25)]
row("addmm", [PD(3), *FACTORS], dense(2), alpha=0.7, beta=-1.2)
row("addmm", [PS("csr", 4, 3), *FACTORS], beta=0.0)
row("addmm", [PS("csc", 4, 3), *FACTORS], sparse("csr"), alpha=0.7, beta=-1.2)
row("sum", [PS("csc", 4, 5, density=0.2)], sparse("coo", 1), dims=[0])
row("sum", [PS("csr", 4, 5)], sparse("csr"), keep_dims=True)
row("sum", [PS("csc", 4, 5, block=(2, 3))], sparse("csr", 2, 1), dims=[2])
row(
    "sum",
    [PS("coo", 3, 4, 2, block=(2,), density=0.2)],
    sparse("csr", 3, 1),
    dims=[1, -1],
    keep_dims=True,
)
row("matmul", [PD(2, 4, 5), PS("csr", 5, 3)], dense(3))
row("matmul", [PD(2, 2, 4, 5), PS("csc", 5, 3)], dense(4))
row("matmul", [PS("csc", 4, 5), PD(2, 5, 3)], dense(3))
row("matmul", [PS("csr", 4, 5), PD(2, 3, 5, 2)], dense(4))
row("matmul", [PD(2, 4, 5), PS("csr", 2, 5)], dense(2))
row("broadcast", [PS("csc", 3, 4), index(2)], Result((None, 3, 4), "csr", 3))
row("broadcast", [PS("coo", 3, block=(2,))], Result((2, 2, 3, 2), "coo", 3))
PADDING = Tensor(np.array([[[True, True, False, True]], [[False, True, True, True]]]))
for masks in [Tensor(np.tri(5, 4, -1))], [PADDING, Tensor(np.tri(5, 4, 1, np.int32))]:
    operands = [PD(2, 5, 2, 3), PD(2, 4, 2, 3), PD(2, 4, 2, 2), *TRAINING, *masks]
    row(
        "attention",
        [PS("csr", 2, 5, 4, density=0.8), *operands],
        [dense(4), dense(3)],
        fixed=(6,),
        p=0.25,
    )

# Ops that no gradient flows through.
ODD = np.array([[0.5, -0.5, 1.5, -2.5], [np.nan, np.inf, 0, -np.inf]])
for x in Tensor(ODD), Tensor(ODD, "csr", ODD != 0):
    row_without_gradient("round", [x], like(x))
    row_without_gradient("sign", [x], like(x))
    row_without_gradient("isnan", [x], replace(like(x), element="i1"))
row_without_gradient("cast", [K(9, 3, 5, dtype=np.int32)], dense(2, "f32"))
row_without_gradient("stop_gradient", [D(3, 5)], dense(2))
row_without_gradient("argmax", [D(4, 5)], dense(1, "i64"))
row_without_gradient("argmax", [K(3, 9, 4)], dense(2, "i64"), dim=0, keep_dims=True)
row_without_gradient("argsort", [D(4, 5)], dense(2, "i64"))
row_without_gradient(
    "argsort", [K(3, 2, 9, 2)], dense(3, "i64"), dim=1, descending=True
)
for count in 0, 3, 70:
    row_without_gradient("argsort", [K(9, 2, 70), index(count)], dense(2, "i64"))
row_without_gradient(
    "argsort", [D(300, 2), index(5)], dense(2, "i64"), dim=0, descending=True
)
row_without_gradient("cumsum", [K(9, 70)], dense(1, "i64"))
row_without_gradient("broadcast", [K(9, 3), index(2)], Result((None, 3), element="i64"))
row_without_gradient("indices", [S("csr", 4, 5)], dense(2, "i64"))
row_without_gradient("indices", [S("csc", 4, 5, block=(2,))], dense(2, "i64"))
row_without_gradient("iota", [index(4)], Result((None, 3), element="i64"))
row_without_gradient("iota", [index(4)], Result((None, 3), element="i32"), dim=0)
row_without_gradient("rulebook_pairs", [CLOUD], dense(2, "i64"), prelude=POOL)
row_without_gradient("fold_seed", [SEED, index(3)], "i64")
row_without_gradient("fold_seed", [Scalar("i64", -(2**40)), Scalar("i32", -5)], "i64")
for name in ("random_uniform", "random_normal"):
    row_without_gradient(name, [SEED, index(5)], Result((None, 3), element="f32"))
    row_without_gradient(name, [Scalar("i64", -(2**40))], Result((67,)))

EDGE_LIST = Result((2, None), element="i64")
BATCHES = [Tensor(np.array([0, 0, 0, 2, 2])), Tensor(np.array([0, 1, 2]))]
row_without_gradient("knn", [D(5, 3), D(3, 3), index(2), *BATCHES], EDGE_LIST)
row_without_gradient(
    "radius", [D(9, 2), D(4, 2), Scalar("f64", 1.5), index(3)], EDGE_LIST, loop=False
)
row_without_gradient(
    "neighbor_list",
    [D(4, 3), Scalar("f64", 2.5), D(1, 3, 3), Tensor(np.array([[True, True, False]]))],
    [EDGE_LIST, Result((None, 3))],
)
row_without_gradient(
    "farthest_points", [D(9, 3), D(9), Scalar("f64", 0.5)], dense(1, "i64")
)
