"""Writes random message-passing models as Python source.

A model takes features `x` and far-off coordinates `pos` for the nodes, features `attr`
for the edges, the edges themselves, also as a matrix `adj`, a `state` that it may change,
and weights `w`.
"""

import random
from typing import NamedTuple

import torch

WIDTHS = 1, 2, 3, 5, 8, 16, 19, 32

# In a form, a and b stand for values of one width, and c for a column.
ELEMENTWISE = [
    "{a}.tanh()",
    "{a}.sigmoid()",
    "{a}.relu()",
    "F.silu({a})",
    "F.leaky_relu({a}, 0.1)",
    "{a}.clamp(-0.6, 0.9)",
    "0.5 - {a}",
    "{a}.softmax(1)",
    "F.layer_norm({a}, {a}.shape[1:], eps=0.05)",
    "F.normalize({a}, eps=0.05)",
    "{a} + {b}",
    "{a} - {b}",
    "{a} * {b}.cos()",
    "{a} / ({b}.square() + 2)",
    "torch.maximum({a}, {b} + 0.25)",
    "torch.where({b} > 0.2, {a}, -{b})",
    "torch.lerp({a}, {b}, 0.7)",
    "{a} * {c}",
    "{c} * {a}",
    "{a} - {c}",
    "{a} * {c}.sigmoid() + {b}",
    "{a}.t().sin().t()",
    "{a}.clone().mul_(0.5).add_({b})",
    "{a}.clone().masked_fill_({b} < -0.3, 0.5)",
]
COLUMNS = [
    "{a}.sum(1, keepdim=True)",
    "({a} * {b}).mean(1)[:, None]",
    "{a}.amax(1, keepdim=True)",
    "{a}[:, -1:]",
    "({a}.square().sum(1, keepdim=True) + 0.1).sqrt()",
]
# Lines that give y the value of a, with no gradient.
STOPS = [
    "{y} = {a}.detach()",
    "{y} = {a}.data",
    "{y} = ({a} * 1).detach_()",
    "with torch.no_grad(): {y} = {a} * 1",
    "with torch.inference_mode(): {y} = {a} * 1\n{y} = {y}.clone()",
    "{y} = torch.ones_like({a}) * {a}.sum().tanh().item()",
]
# Lines that end a compiled function in one way or another.
BREAKS = [
    "{y} = ({a}.square() + 1.5).lgamma().tanh()",
    "{y} = {a} * 1\n{y}.data.clamp_(max=0.5)",
    "{y} = {a} * 1\n{y}.diagonal().mul_(2)",
    "torch._dynamo.graph_break()\n{y} = {a}.sin()",
]
# These have graphs of their own inside.
SUBGRAPHS = [
    "Reverse.apply({a})",
    "checkpoint(torch.sin, {a}, use_reentrant=False)",
    "checkpoint(lambda h: (h * {b}).tanh(), {a}, use_reentrant=False)",
]
# Each row takes the matrix of its type t from w, or nearly so.
TYPED = [
    "torch.bmm({a}[:, None], {w}[{t}])[:, 0]",
    "({w}.index_select(0, {t}) @ {a}[:, :, None]).squeeze(2)",
    "({a}.unsqueeze(1) @ {w}[{t} - 3].mT).squeeze(1)",
    "torch.einsum('ei,eio->eo', {a}, {w}[{t}])",
    "torch.bmm(torch.stack([{a}, {a}.cos()], 1), {w}[{t}]).mean(1)",
    "torch.bmm({a}[:, None], {w}[{t}].tanh())[:, 0]",
    "torch.bmm({a}[:, None], {w}.transpose(0, 1)[:, {t}].transpose(0, 1))[:, 0]",
]
# On the nodes. The backward pass computes some of their steps again.
BLOCKS = [
    "F.gelu(F.batch_norm({a}, None, None, {v}, {v}, True, eps=0.05) if n > 1 else {a}) @ {w}",
    "({a}.sigmoid() * {b}).relu() @ {w} + {a} @ {w}.T",
    "({a} @ {w}).tanh().exp().sin().erf() @ {w}",
    "({a} @ {b}.T).softmax(1) @ {a}",
    "F.scaled_dot_product_attention({a}[None, None], {b}[None, None], {a}[None, None], pos[:, 0] <= pos[:, :1])[0, 0]",
    "F.embedding_bag(src, {a}, torch.arange(n) * len(src) // n, mode='mean') + {a}",
]
# The slope of an energy e, which lines before have computed from h, a copy of a.
LEAVES = [
    "{h} = {a}.detach().requires_grad_()",
    "{h} = {a}.detach().clone()\n{h}.requires_grad = True",
    "{h} = {a}.clone().requires_grad_()",
    "{h} = {a}.view_as({a}).requires_grad_()",
]
SLOPES = [
    "torch.autograd.grad({e}.sum(), {h}, create_graph=True)[0]",
    "torch.autograd.grad([{e}], [{h}], [torch.ones_like({e})], create_graph=True)[0]",
    "torch.autograd.grad({e}, {h}, {e}.cos(), retain_graph=True)[0]",
    "torch.autograd.grad({e}, {h}, {e}.cos(), create_graph=True)[0]",
    "torch.autograd.grad(({e}.mean(), {e}), ({e}, {h}), (None, {e}), create_graph=True)[1]",
]
# Sparse matrices, with the weight v for each edge. `adj` is an argument in CSR.
MATRICES = [
    "adj",
    "adj.to_sparse_coo() * 0.5",
    "adj.t().to_sparse_csr()",
    "torch.sparse_coo_tensor(torch.stack([dst, src]), {v}, (n, n))",
    "torch.sparse_coo_tensor(torch.stack([dst, src]), {v}, (n, n)).coalesce().t()",
    "torch.sparse.softmax(torch.sparse_coo_tensor(torch.stack([dst, src]), {v}, (n, n)), 1)",
    "torch.sparse.sampled_addmm(adj, {a}, {a}.T.cos())",
]
PRODUCTS = [
    "torch.sparse.mm({m}, {a}).asinh()",
    "torch.sparse.addmm({a}, {m}, {a}.tanh(), beta=0.5).asinh()",
]
GATHERS = [
    "{a}[{i}]",
    "{a}[{i}]",
    "{a}.index_select(0, {i})",
    "F.embedding({i}, {a})",
    "{a}.gather(0, {i}[:, None].expand(-1, {a}.size(1)))",
]
SCATTERS = [
    "{z}.index_add(0, {i}, {a}).asinh()",
    "{z}.scatter_add_(0, {i}[:, None].expand_as({a}), {a}).asinh()",
    "{z}.index_put(({i},), {a}, accumulate=True).asinh()",
    "{z}.scatter_reduce(0, {i}[:, None].expand_as({a}), {a}, 'mean', include_self=False)",
    "{z}.scatter_reduce(0, {i}[:, None].expand_as({a}), {a}, 'amax', include_self=False)",
    "{z}.scatter_reduce(0, {i}[:, None].expand_as({a}), {a} - 0.125, 'amin')",
]
# Ways to write the vector of an edge, which is small beside the coordinates.
VECTORS = [
    "pos[src] - pos[dst]",
    "pos[dst] + -pos[src]",
    "torch.add(pos[src], pos[dst], alpha=-1)",
    "0.5 * (pos.index_select(0, dst) - pos.index_select(0, src))",
]
# On [2, width, nodes, neighbours]: a is such a tensor, b is the nodes' own rows in
# that shape but with one neighbour, v has a number for each channel, and w is square.
ON_NEIGHBOURS = [
    "{a} - {b}",
    "{b}.expand_as({a}) * {a}.cos()",
    "{a} * {a}.mean((2, 3), keepdim=True).sigmoid()",
    "{a} + {a}[:1].sin()",
    "{a} + {a}.flip(3).tanh()",
    "{a} * {a}[:, :1].sigmoid()",
    "{a} + {v}[:, None, None]",
    "F.leaky_relu({a}, 0.1)",
    "torch.where({a} > {b}, {a}, 0.5)",
    "F.conv2d({a}, {w}[:, :, None, None], {v})",
    "F.conv2d(torch.cat([{a} - {b}, {b}.expand_as({a})], 1), torch.cat([{w}, {w}.T], 1)[:, :, None, None])",
    "F.conv2d({a}, torch.stack([{w}, -{w}.T, {w}], 2)[:, :, None], padding=(0, 1))",
    "F.conv1d({a}.flatten(2), {w}[:, :, None]).view_as({a})",
    "F.batch_norm({a}, None, None, {v}, training=True, eps=0.05)",
    "F.layer_norm({a}.movedim(1, 3), {v}.shape, {v}, eps=0.05).movedim(3, 1)",
    "F.linear({a}.transpose(1, 3), {w}).relu().transpose(1, 3)",
    "torch.cat([{a}, {b}], 3)[..., 1:]",
    "F.max_pool2d({a}, (1, 3), 1, (0, 1))",
    "F.avg_pool2d({a}, (1, 3), 1, (0, 1))",
]
OVER_NEIGHBOURS = [
    "{a}.max(3).values",
    "{a}.min(-1, keepdim=True).values[..., 0]",
    "{a}.amax(3)",
    "{a}.mean(3)",
    "F.adaptive_max_pool2d({a}, (None, 2)).sum(3)",
    "F.adaptive_avg_pool2d({a}, (None, 2))[..., 1]",
]
REWIRINGS = [
    "",
    "",
    "",
    "keep = src != dst\nsrc, dst, attr = src[keep], dst[keep], attr[keep]",
    "loops = torch.arange(n)\nsrc, dst = torch.cat([src, loops]), torch.cat([dst, loops])\n"
    "attr = F.pad(attr, (0, 0, 0, n), value=0.5)",
    "order = src.argsort(stable=True)\nsrc, dst, attr = src[order], dst[order], attr[order]",
    "pairs, slots = (src * n + dst).unique(return_inverse=True)\n"
    "src, dst = pairs // n, pairs % n\n"
    "attr = attr.new_zeros(len(pairs), attr.size(1)).index_add(0, slots, attr)",
]


class Reverse(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, g):
        return -g


class Value(NamedTuple):
    name: str
    width: int


class Model:
    def __init__(self, seed):
        self.rng = rng = random.Random(seed)
        self.node_width, self.edge_width = rng.choice(WIDTHS), rng.choice(WIDTHS[:5])
        self.weight_shapes = []
        # Whether all of it must be compiled.
        self.is_whole = True
        # Whether PyTorch can take its second derivative.
        self.is_smooth = True
        self.lines = ["n, src, dst = len(x), edges[0], edges[1]", rng.choice(REWIRINGS)]
        self.nodes = [Value("x", self.node_width)]
        self.edges = [Value("attr", self.edge_width)]
        for _ in range(rng.choice([1, 1, 2])):
            self.add_layer()
        earlier = self.nodes[1:-1] + self.edges[1:]
        results = [
            self.nodes[-1],
            *rng.sample(earlier, min(len(earlier), rng.choice([0, 0, 1, 2]))),
        ]
        if rng.random() < 0.15:
            self.lines.append(f"state.lerp_({results[0].name}.detach()[:, 0], 0.25)")
        self.lines.append(f"return [{', '.join(y.name for y in results)}]")
        body = "\n".join(self.lines).replace("\n", "\n    ")
        self.source = f"def model(x, pos, attr, edges, adj, state, w):\n    {body}\n"

    def write(self, form, width, **names):
        y = f"y{len(self.lines)}"
        self.lines.append(
            (form if "{y}" in form else "{y} = " + form).format(y=y, **names)
        )
        return Value(y, width)

    def add_weight(self, *shape):
        self.weight_shapes.append(shape)
        return f"w[{len(self.weight_shapes) - 1}]"

    def pick(self, pool, width=None):
        """Mostly a recent value. If none has that width, one is made."""
        fitting = [v for v in pool if width in (None, v.width)]
        if fitting:
            return self.rng.choice(fitting[-3:] if self.rng.random() < 0.8 else fitting)
        if width == 1 and pool is self.edges and self.rng.random() < 0.6:
            return self.gather(self.pick(self.nodes, 1))
        return self.project(self.pick(pool), width)

    def project(self, a, width):
        if self.rng.random() < 0.4:
            return self.write(
                "{a} @ {w}.T", width, a=a.name, w=self.add_weight(width, a.width)
            )
        weight, bias = self.add_weight(width, a.width), self.add_weight(width)
        return self.write(f"F.linear({a.name}, {weight}, {bias})", width)

    def pick_end(self):
        return self.rng.choice(["src", "dst"])

    def gather(self, a, end=None):
        return self.write(
            self.rng.choice(GATHERS), a.width, a=a.name, i=end or self.pick_end()
        )

    def scatter(self, a, end, form):
        zeros = f"{a.name}.new_zeros(n, {a.width})"
        return self.write(form, a.width, a=a.name, i=end, z=zeros)

    def combine(self, pool, a, form, width):
        names = {"a": a.name}
        for key, wanted in ("b", a.width), ("c", 1):
            if f"{{{key}}}" in form:
                names[key] = self.pick(pool, wanted).name
        return self.write(form, width, **names)

    def normalize(self, a):
        """A softmax over each node's edges as PyG spells it, or a near miss of that."""
        end = self.pick_end()
        spread = f"{end}[:, None].expand_as({a.name})"
        top = (
            "{z}.scatter_reduce(0, "
            + spread
            + ", {a}.detach(), 'amax', include_self=False)"
        )
        top = self.scatter(a, end, top)
        powers = self.write(
            f"({a.name} - {top.name}.index_select(0, {end})).exp()", a.width
        )
        margin = self.rng.choice(["1e-16", "1e-16", "0.01"])
        sums = self.scatter(
            powers, end, "{z}.scatter_add_(0, " + spread + ", {a}) + " + margin
        )
        return self.write(
            f"{powers.name} / {sums.name}.index_select(0, {end})", a.width
        )

    def add_step(self, pool):
        rng, a = self.rng, pool[-1]
        kinds = {"each": 10, "column": 2, "linear": 4, "join": 2, "stop": 2, "break": 1}
        kinds |= {"subgraph": 1, "typed": 2}
        if pool is self.edges:
            kinds |= {"gate": 3, "softmax": 2, "vector": 2, "degree": 1}
        else:
            kinds |= {"block": 8}
        match rng.choices(list(kinds), list(kinds.values()))[0]:
            case "each":
                y = self.combine(pool, a, rng.choice(ELEMENTWISE), a.width)
            case "column":
                pool.append(self.combine(pool, a, rng.choice(COLUMNS), 1))
                y = self.write(f"{pool[-1].name}.tanh() * {a.name}", a.width)
            case "linear":
                y = self.project(a, rng.choice(WIDTHS))
            case "join":
                b = self.pick(pool)
                y = self.write(f"torch.cat([{b.name}, {a.name}], 1)", a.width + b.width)
                y = self.project(y, rng.choice(WIDTHS)) if rng.random() < 0.7 else y
            case "stop":
                teacher = self.project(a, a.width) if rng.random() < 0.5 else a
                stopped = self.write(rng.choice(STOPS), a.width, a=teacher.name)
                y = self.write(f"{a.name} * {stopped.name}.cos()", a.width)
            case "break":
                self.is_whole = False
                y = self.write(rng.choice(BREAKS), a.width, a=a.name)
            case "subgraph":
                y = self.combine(pool, a, rng.choice(SUBGRAPHS), a.width)
            case "typed":
                types = "(src + dst)" if pool is self.edges else "torch.arange(n)"
                weights = self.add_weight(3, a.width, a.width)
                names = {"a": a.name, "w": weights, "t": f"({types}.square() % 3)"}
                y = self.write(rng.choice(TYPED), a.width, **names)
            case "block":
                form = rng.choice(BLOCKS)
                self.is_smooth &= "attention" not in form and "bag" not in form
                names = {"a": a.name, "b": self.pick(pool, a.width).name}
                names["v"] = self.add_weight(a.width)
                names["w"] = self.add_weight(a.width, a.width)
                y = self.write(form, a.width, **names)
            case "gate":
                gate = self.gather(self.pick(self.nodes, 1))
                y = self.write(f"{a.name} * {gate.name}", a.width)
            case "softmax":
                pool.append(self.normalize(self.pick(pool, rng.choice([1, a.width]))))
                y = self.write(f"{pool[-1].name} * {a.name}", a.width)
            case "vector":
                vector = self.write(rng.choice(VECTORS), 3)
                if rng.random() < 0.4:
                    vector = self.write(
                        f"torch.cat([{a.name}, {vector.name}], 1)", a.width + 3
                    )
                y = self.write(
                    f"{self.project(vector, a.width).name}.sin() * {a.name}", a.width
                )
            case "degree":
                counts = f"x.new_ones(n).index_add(0, {self.pick_end()}, x.new_ones(len(src)))"
                scale = self.write(f"{counts}.rsqrt()", 0).name
                y = self.write(
                    f"({scale}[src] * {scale}[dst])[:, None] * {a.name}", a.width
                )
        pool.append(y)

    def add_neighbourhoods(self):
        """A layer as point clouds have it, where each node has as many neighbours."""
        rng, x, count = self.rng, self.nodes[-1], self.rng.choice([3, 4])
        self.lines += [
            f"near = (torch.arange(2 * n * {count}).view(2, n, -1).square() // 3) % n",
            f"own = {x.name}.T[None, :, :, None].expand(2, -1, -1, -1)",
        ]
        rows = rng.choice(
            [
                "{a}[near]",
                "{a}.index_select(0, near.flatten()).view(*near.shape, -1)",
                "torch.stack([{a}, -{a}])[torch.arange(2).view(2, 1, 1), near]",
            ]
        )
        layout = ".permute(0, 3, 1, 2)" + rng.choice(["", ".contiguous()"])
        y = self.write(rows + layout, x.width, a=x.name)
        for form in rng.choices(ON_NEIGHBOURS, k=rng.randint(1, 4)):
            shapes = {"v": [x.width], "w": [x.width] * 2}
            names = {
                k: self.add_weight(*s) for k, s in shapes.items() if f"{{{k}}}" in form
            }
            y = self.write(form, x.width, a=y.name, b="own", **names)
        form = rng.choice(OVER_NEIGHBOURS) + ".sum(0).T.asinh()"
        self.nodes.append(self.write(form, x.width, a=y.name))

    def add_sparse_layer(self):
        rng, x = self.rng, self.nodes[-1]
        self.is_smooth = False
        weights = f"{self.pick(self.edges).name}[:, 0].tanh()"
        matrix = self.write(rng.choice(MATRICES), 0, v=weights, a=x.name)
        y = self.write(rng.choice(PRODUCTS), x.width, m=matrix.name, a=x.name)
        self.nodes.append(y)

    def add_forces(self):
        """A layer that is a gradient of other layers."""
        rng, x, start = self.rng, self.nodes[-1], len(self.lines)
        leaf = self.write(rng.choice(LEAVES).replace("{h}", "{y}"), x.width, a=x.name)
        edges, nodes = [self.edges[-1], self.gather(leaf, "src")], [leaf]
        for pool in edges, nodes:
            for _ in range(rng.randint(1, 3)):
                a = pool[-1]
                if rng.random() < 0.3:
                    pool.append(self.project(a, rng.choice(WIDTHS)))
                else:
                    pool.append(self.combine(pool, a, rng.choice(ELEMENTWISE), a.width))
            if pool is edges:
                nodes.append(self.scatter(edges[-1], "dst", rng.choice(SCATTERS[:4])))
        energy = self.write(f"{nodes[-1].name}.sin()", 0)
        # PyTorch's third derivative of it takes the statistics for constants.
        self.is_smooth &= not any("layer_norm" in line for line in self.lines[start:])
        if rng.random() < 0.15:
            self.is_whole = False
            energy = self.write(rng.choice(BREAKS[::3]), 0, a=energy.name)
        slope = self.write(rng.choice(SLOPES), 0, e=energy.name, h=leaf.name)
        self.nodes.append(self.write(f"{slope.name}.asinh() + {x.name}", x.width))

    def add_layer(self):
        rng = self.rng
        if rng.random() < 0.2:
            return self.add_forces()
        if rng.random() < 0.2:
            return self.add_sparse_layer()
        if rng.random() < 0.25:
            return self.add_neighbourhoods()
        if rng.random() < 0.5:
            self.edges.append(self.gather(self.nodes[-1], "dst"))
        self.edges.append(self.gather(self.nodes[-1], "src"))
        for _ in range(rng.randint(1, 4)):
            self.add_step(self.edges)
        end = rng.choice(["dst", "dst", "src"])
        self.nodes.append(self.scatter(self.edges[-1], end, rng.choice(SCATTERS)))
        for _ in range(rng.randint(0, 2)):
            self.add_step(self.nodes)
