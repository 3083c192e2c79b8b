"""Writes random tensor products as Python source, and programs that nearly are such.

A model takes `x` for the nodes, `y` for the edges, and the edges. Its module has the
sparse constants and the weights. It gives an energy for each node, and its slope in `y`.
"""

import random

import torch

CHANNELS = 1, 3, 8, 16, 20, 32, 40, 136
SIZES = 1, 2, 3, 5

# From a [edges, channels, i], b [edges, j] and a constant c [i, j, k].
COUPLINGS = [
    "torch.einsum('eui,ej,ijk->euk', {a}, {b}, {c})",
    "torch.einsum('ijk,ej,eui->euk', {c} * 1.5, {b}, {a})",
    "torch.tensordot({a}[..., None] * {b}[:, None, None], {c}, 2)",
    "{a} @ torch.einsum('ej,ijk->eik', {b}, {c})",
    "(({a} @ {c}.flatten(1)).unflatten(2, {c}.shape[1:]) * {b}[:, None, :, None]).sum(2)",
    "torch.einsum('eui,ej,ijk->keu', {a}, -{b} / 3, {c}).movedim(0, 2)",
    "torch.einsum('eui,eul,ej,ijk,ljk->euk', {a}, {a}, {b}, {c}, {c})",
    "torch.einsum('eui,ej,ijk->euk', {a}, {b}, {c}) - torch.einsum('eui,ik->euk', {a} * {a}, {c}[:, 0])",
    "torch.einsum('eui,ej,ijk->euk', {a}, {b}, {c})[:, :, :1].expand(-1, -1, {c}.size(2))",
    # Near misses: a constant that is computed, that is a mask, or that is dense.
    "torch.einsum('eui,ej,ijk->euk', {a}, {b}, {c}.sin())",
    "({a}[..., None, None] * {b}[:, None, None, :, None] * {c}).sum((2, 3))",
    "torch.einsum('eui,ej,ijk->euk', {a}, {b}, {c} + 0.5)",
]
# On a [edges, channels, k]. w is [edges, channels], v [channels], m [channels,
# channels], and t [3, channels], which the first three columns of y choose from.
SCALINGS = [
    "{a}",
    "{a} * {w}[:, :, None]",
    "torch.einsum('euk,eu->euk', {a}, {w})",
    "{a} * {v}[:, None]",
    "{a} * {w}.flip(1)[:, :, None] + {a}",
    "torch.einsum('euk,uv->evk', {a}, {m})",
    "torch.einsum('euk,ez,zu->euk', {a}, y[:, :3], {t})",
    "{a} * {a}.sum(1, keepdim=True).tanh()",
    "{a} * {a}.detach()",
    "torch.einsum('euk,euk->ek', {a}, {a})[:, None] * {w}[:, :, None]",
]
SCATTERS = [
    "{z}.index_add(0, dst, {a})",
    "{z}.scatter_reduce_(0, dst[:, None].expand_as({a}), {a}, 'sum')",
    "({z} + 1).index_add(0, dst, {a}, alpha=0.5)",
    "{z}.index_add(0, dst, {a} * y[:, :1])",
    "{z}.scatter_reduce(0, dst[:, None].expand_as({a}), {a}, 'mean')",
]


class Product(torch.nn.Module):
    def __init__(self, seed):
        super().__init__()
        self.rng = rng = random.Random(seed)
        blocks = [(rng.choice(CHANNELS), rng.choice(SIZES)) for _ in range(2)]
        self.node_width, self.edge_width = sum(u * i for u, i in blocks), 9
        self.lines = ["src, dst = edges", "y = y.clone().requires_grad_()"]
        rows = self.write(rng.choice(["x[src]", "x[src]", "x[src] - x[dst]"]))
        parts, width = [], 0
        for _ in range(rng.randint(1, 3)):
            k = rng.randrange(2)
            part, size = self.add_path(
                rows, k * blocks[0][0] * blocks[0][1], *blocks[k]
            )
            parts.append(part)
            width += size
        joined = self.write(f"torch.cat([{', '.join(parts)}], 1)")
        zeros = f"x.new_zeros(len(x), {width})"
        nodes = self.write(rng.choice(SCATTERS).format(z=zeros, a=joined))
        self.lines += [
            f"energy = ({nodes}.asinh() @ {self.add_weight(width)}).sin()",
            "(slope,) = torch.autograd.grad(energy.sum(), y, create_graph=True)",
            f"return energy, slope{rng.choice(['', '', f', {joined}'])}",
        ]
        body = "\n    ".join(self.lines)
        self.source = f"def forward(self, x, y, edges):\n    {body}\n"
        exec(self.source, scope := {"torch": torch})
        self.__class__ = type("Product", (Product,), {"forward": scope["forward"]})

    def write(self, value):
        self.lines.append(f"h{len(self.lines)} = {value}")
        return f"h{len(self.lines) - 1}"

    def add_weight(self, *shape):
        name = f"w{len(self._parameters)}"
        self.register_parameter(name, torch.nn.Parameter(torch.randn(shape) / shape[0]))
        return f"self.{name}"

    def add_constant(self, *shape):
        values = torch.randn(shape) * (torch.rand(shape) < self.rng.choice([0.1, 0.25]))
        name = f"c{len(self._buffers)}"
        self.register_buffer(name, values.sign() if self.rng.random() < 0.2 else values)
        return f"self.{name}"

    def add_path(self, rows, first, u, i):
        rng = self.rng
        j, k, start = rng.choice(SIZES), rng.choice(SIZES), rng.randrange(4)
        block = f"{rows}[:, {first}:{first + u * i}]"
        layouts = f".reshape(-1, {u}, {i})", f".reshape(-1, {i}, {u}).mT"
        names = {
            "a": self.write(block + rng.choice(layouts)),
            "b": rng.choice([f"y[:, {start}:{start + j}]", f"y[:, :{2 * j - 1}:2]"]),
            "c": self.add_constant(i, j, k),
        }
        a, form = (
            self.write(rng.choice(COUPLINGS).format(**names)),
            rng.choice(SCALINGS),
        )
        shapes = {"w": (9, u), "v": (u,), "m": (u, u), "t": (3, u)}
        names = {
            n: self.add_weight(*s) for n, s in shapes.items() if f"{{{n}}}" in form
        }
        if "w" in names:
            names["w"] = self.write(f"y.tanh() @ {names['w']}")
        scaled = self.write(form.format(a=a, **names))
        return self.write(scaled + rng.choice(["", ".mT"]) + ".flatten(1)"), u * k
