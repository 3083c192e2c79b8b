"""Each rule of the torch.compile backend beside eager PyTorch, values and gradients.

A case is an expression. The cases of a group are compiled as one graph.
"""

import pytest
import sparsegrad.torch
import torch

GROUPS = {
    "functions": """
        x.abs() | x.acos() | (p + 1).acosh() | x.asin() | x.asinh() | x.atan() | x.atanh()
        x.cos() | x.cosh() | x.erf() | x.erfc() | x.exp() | x.exp2() | x.expm1() | p.log()
        p.log10() | p.log1p() | p.log2() | p.rsqrt() | p.sqrt() | x.sigmoid() | x.sin()
        x.sinh() | x.tan() | x.tanh() | (3 * x).ceil() | (3 * x).floor() | (3 * x).round()
        (3 * x).trunc() | x.sign() | p.reciprocal() | -x | x**2 | p**1.7 | p**x | 2**x
        torch.atan2(x, p) | (1 / z).nan_to_num(posinf=2.0).detach() | (z / z).isnan()
        (1 / z).isinf() | k.sqrt() | k.abs() | -k | k**3 | k.sign() | k.relu()
    """,
    "activations": """
        F.relu(z) | F.leaky_relu(x, 0.3) | F.elu(x, 0.5) | F.selu(x) | F.celu(x, 2.0)
        F.gelu(x) | F.gelu(x, approximate="tanh") | F.silu(x) | F.mish(x) | F.softplus(x, 2)
        F.hardtanh(2 * x) | F.relu6(9 * x) | F.hardsigmoid(5 * x) | F.hardswish(5 * x)
        F.logsigmoid(x) | F.softshrink(x) | F.glu(x) | F.prelu(x, v) | F.threshold(x, 0.1, 2)
        z.clamp(0, 0.5) | z.clamp(min=0) | z.clamp_max(0) | x.clamp(-p, v) | k.clamp(1, 2)
        z.clamp(min=z.flip(0)) | z.clamp(z.flip(0), z.flip(1)) | torch.cosine_similarity(x * 1e-9, p)
    """,
    "arithmetic": """
        x + v | torch.add(x, p, alpha=2) | 1 - x | x * k[:, None] | x / p | k / 3 | x.float() * x
        (k - 2) // 3 | (k - 2) % -3 | (k - 2).fmod(3) | torch.div(k - 4, 3, rounding_mode="trunc")
        (x // 0.3).detach() | x % 0.3 | x.fmod(0.3) | torch.maximum(z, x * 0) | torch.minimum(k, k * k - 2)
        torch.lerp(x, p, 0.3) | torch.addcmul(x, p, v, value=2) | torch.addcdiv(x, v, p)
        x < v | x >= 0 | k == 2 | k != 1.5 | k > x[:, 0] | m <= (x[:, 0] > 0) | ~m | m ^ (k > 1) | m + m
        k & 6 | m.logical_or(k) | x.logical_not() | torch.where(m[:, None], x, 0.5) | torch.where(m, k, 2.5)
        x.masked_fill(x < 0, -1) | (3 * x).long() | m.double() | k.int() | x.bool() | m.int() - 2
        torch.lerp(1e20 * p, x, 1.0) | torch.lerp(x, p, z + 0.5) | (x // z).detach() | (x // (1 / z)).detach()
        torch.div(x, z, rounding_mode="trunc") | (0 * x + 0.1).bfloat16() == 0.1
        x * len(x) | x / (len(x) ** 0.5) | x + len(x) // 2 | x * max(len(x), 3) | x * k.max().item()
    """,
    "shapes": """
        x.view(-1) | x.view(-1, 2, 2) * 2 | x.t() * 2 | t.permute(2, 0, 1).reshape(4, -1) + 1
        t.transpose(-1, 1).contiguous() | x[:, None].expand(-1, 3, -1) + 1 | x[:, :1].squeeze() * 2
        x[1:] * 2 | x[:-2, ::3] * 2 | x[-3:100] * 2 | x[4:2] * 2 | x[-1] * 2 | x[:, 2] * 2
        torch.cat([x, p, x[:1]]) | torch.cat([x, k[:, None]], 1) | torch.stack([x, p], -1)
        torch.stack([x, p], 1)[:, 1] * 2 | torch.cat([t, t], -1)[k][:, 1] * 2
        x.split(3, 1)[1] * 2 | x.split([1, 3], 1)[1] * 2 | x.chunk(2, 1)[0] * 2 | t.unbind(1)[2] * 2
        x.repeat(2, 3) | v.repeat(len(x), 1) | x.flip(0, 1) | F.pad(x, (1, -1, 2, 0), value=3.0)
        x.tril(1) | x.triu(-1) | torch.eye(len(x)) | torch.arange(len(x)) | torch.arange(1, 2, 0.25)
        torch.arange(2, len(x), 2) | x.new_full((len(x), 2), 3) | torch.ones_like(m) | torch.zeros(3)
        torch.tensor([1.5, 2, 3, 4]) * x | assign(x, (slice(1, 3), 2), 5.0) | assign(x, slice(None, None, 2), v)
    """,
    "indexing": """
        x[k] | x[k - 3] | x[:, j] | x[i] | x[k, i[:, 0]] | t[k, :, i[:, 0]] | t[:, i % 3, i] | x[k.int()]
        x[m] | x[x > 0] | t[m, 1] | t[:, j[:3] > 0] | (t > 0).nonzero() | x.masked_select(m[:, None])
        x.index_select(1, j) | x.gather(1, i) | x.gather(0, k[:, None].expand(-1, 4)) | x.gather(0, i)
        F.embedding(i, x, padding_idx=1) | F.one_hot(k, 7) | x.repeat_interleave(k, 0) | x.repeat_interleave(2, 1)
        x.index_add(0, k, p, alpha=2) | x.index_reduce(0, k, p, "amax") | x.index_fill(1, j, 2.0)
        x.scatter_add(1, i, p) | x.scatter_add(0, k[:, None].expand(-1, 4), p) | k.scatter_add(0, k, k)
        x.scatter(1, i[:, :1], p[:, :1]) | x.scatter(1, i, 2.0) | x.index_put((k,), p, accumulate=True)
        x.scatter_reduce(0, i, p, "mean") | x.scatter_reduce(0, i, p, "prod", include_self=False)
        (0 * x).scatter_reduce(0, k[:, None].expand(-1, 4), z, "amax", include_self=False)
        x.index_fill(1, j, v[0]) | x.index_fill(1, j - 4, 2.0) | assign(x, m, 0.0) | assign(x, x > 0, v[0]) | assign(x, m, p[m]) | assign(x, k, p)
        assign(t, (k, slice(None), i[:, 0]), x[:, :3])
    """,
    "reductions": """
        x.sum() | t.sum((0, 2), keepdim=True) | k.sum() | m.sum() | i.sum(1) | x.mean() | t.mean(-2)
        z.amax(1) | z.amin((0, 1)) | x.max() | k.min() | z.max(1).values | z.min(0).indices
        x.argmax() | z.argmin(1, keepdim=True) | m.any() | (x > 0).all(1) | x.var(0) | t.std((1, 2), correction=0)
        torch.var_mean(x, 1)[0] | z.norm(dim=1) | (0 * x).norm(dim=1) | x.norm(1) | x.norm(3, 0) | x.norm(torch.inf)
        F.normalize(x) | F.cosine_similarity(x, p) | x.logsumexp(1) | x.softmax(0) | t.log_softmax(1)
        x.cumsum(0) | k.cumsum(0) | m.cumsum(0) | z.sort(stable=True).indices | x.sort(0, descending=True).values
        k.argsort(stable=True) | (z / z - x).argsort(dim=0, stable=True) | x.topk(2).values | x.topk(3, 0, largest=False).indices
    """,
    "layers": """
        x @ p.t() | t @ x[:4] | x @ v | v @ v | t[:, None] @ t[:2].mT | torch.einsum("nhc,nc->nh", t, x)
        F.linear(t, x, x[:, 0]) | torch.addmm(v, x, p[:4], beta=2, alpha=3) | torch.baddbmm(t, t, t.mT @ t)
        F.linear(torch.cat([x, p], 1), torch.cat([p, x], 1)[:2], v[:2]) | torch.linalg.cross(x[:, :3], p[:, 1:])
        F.layer_norm(t, [4], v, v) | F.layer_norm(t, [3, 4]) | F.group_norm(t.mT, 2, v, v)
        F.batch_norm(x, None, None, v, v, training=True) | F.batch_norm(t.mT, v.detach(), p[0].detach())
        F.cross_entropy(x, i[:, 0]) | F.cross_entropy(x, i[:, 0], p[0].detach(), ignore_index=1, label_smoothing=0.1)
        F.nll_loss(x, i[:, 1], reduction="none") | F.cross_entropy(t, i % 3) | F.mse_loss(x, p) | F.l1_loss(x, p)
        F.smooth_l1_loss(x, p, beta=0.5) | F.huber_loss(x, p, delta=0.5) | F.binary_cross_entropy(p, p.flip(0))
        F.binary_cross_entropy_with_logits(x, p.detach(), pos_weight=p[0].detach()) | F.kl_div(x, p, reduction="sum")
    """,
}


def assign(x, where, value):
    x = x.clone()
    x[where] = value
    return x


def make_inputs(rows):
    torch.manual_seed(rows)
    floats = {
        "x": torch.rand(rows, 4) * 1.8 - 0.9,
        "p": torch.rand(rows, 4) * 0.8 + 0.1,
        # With ties and zeros.
        "z": torch.randint(-1, 2, (rows, 4)) / 2,
        "t": torch.randn(rows, 3, 4),
        "v": torch.randn(4),
    }
    return {name: x.double().requires_grad_() for name, x in floats.items()} | {
        "k": torch.randint(4, (rows,)),
        "i": torch.randint(4, (rows, 4)),
        "j": torch.tensor([3, 0, 3, 1, 2]),
        "m": torch.arange(rows) % 3 != 1,
    }


def differentiate(result, leaves):
    if not result.requires_grad:
        return []
    cotangent = torch.linspace(-1, 2, result.numel(), dtype=result.dtype)
    return torch.autograd.grad(
        result,
        leaves,
        cotangent.view(result.shape),
        retain_graph=True,
        materialize_grads=True,
    )


@pytest.mark.filterwarnings("ignore:index_reduce")
@pytest.mark.parametrize("group", GROUPS)
def test_group(group):
    cases = [
        case.strip()
        for line in GROUPS[group].strip().splitlines()
        for case in line.split(" | ")
    ]
    scope = {"torch": torch, "F": torch.nn.functional, "assign": assign}
    eager = eval(f"lambda {', '.join(make_inputs(2))}: [{', '.join(cases)}]", scope)
    compiled = sparsegrad.torch.compile(
        eager, fullgraph=True, options={"fallback": False}
    )
    for rows in (7, 11):
        inputs = make_inputs(rows)
        leaves = [x for x in inputs.values() if x.requires_grad]
        for case, ours, theirs in zip(
            cases, compiled(**inputs), eager(**inputs), strict=True
        ):
            torch.testing.assert_close(
                (ours, differentiate(ours, leaves)),
                (theirs, differentiate(theirs, leaves)),
                equal_nan=True,
                msg=lambda text, case=case: f"{case}: {text}",
            )


def test_a_large_odd_exponent_keeps_the_sign():
    """Before PyTorch 2.16, eager mode loses it in some elements."""
    power = sparsegrad.torch.compile(lambda x: x**16777217, options={"fallback": False})
    assert power(-torch.ones(100)).eq(-1).all()


@pytest.mark.filterwarnings("ignore:SparseGrad")
def test_unravel_index_takes_symbolic_sizes_of_64_bits():
    unravel = sparsegrad.torch.compile(
        lambda x, size: torch.stack(torch.unravel_index(x, (4, size))), dynamic=True
    )
    assert unravel(torch.tensor(2**41 + 17), 2**40 + 5).tolist() == [2, 7]
