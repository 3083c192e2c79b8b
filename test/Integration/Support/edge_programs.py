"""Seeded message-passing programs: gathers, any work on the edges, and scatters.

Edge lists are mostly unsorted, and have repeated edges, self loops, isolated nodes and
hubs. Positions lie far from the origin, so that only their differences are small.
"""

import math
import re
from dataclasses import replace

import eager
import numpy as np
from harness import Tensor
from wild_programs import Program

MANTISSAS = {"f64": 53, "f32": 24, "bf16": 8}


def round_to(element, data, offsets=0.5):
    """To the nearest, or with `offsets` drawn from [0, 1), up or down by chance."""
    fractions, exponents = np.frexp(data)
    bits = MANTISSAS[element]
    return np.ldexp(np.floor(np.ldexp(fractions, bits) + offsets), exponents - bits)


class EdgeProgram(Program):
    """For an `element` below f64, the inputs are exact in that type. No op then has a
    kink, at which the last bit would decide a gradient."""

    def __init__(self, seed, element="f64", is_large=False):
        """A large one has a few products on many edges, whose rows fill the memory."""
        self.is_large = is_large
        self.element, self.is_smooth = element, element != "f64"
        super().__init__(seed)
        if self.is_smooth:
            for tensor in [self.inputs[i] for i in self.floats] + self.cotangents:
                tensor.data[...] = round_to(element, tensor.data)

    def generate(self):
        self.nodes = self.random.choice([1, 5, 5, 23, 23, 130])
        self.edges = self.random.choice([0, 1, 7, 23, 40, 40, 40, 700, 700, 4200])
        self.heads, self.width = self.random.choice(
            [(1, 1), (1, 3), (1, 3), (2, 4), (2, 4), (3, 8), (4, 16), (2, 0)]
        )
        if self.is_large:
            self.edges, self.heads, self.width = 30_000, self.random.choice([2, 4]), 8
        self.static = self.random.choice([0, 0.6, 1, 1])
        self.is_poisoned &= self.chance(0.5) and not self.is_smooth
        self.add_edges()
        self.messages = [self.random.choice([self.gathered, self.relative])()]
        steps = [self.mapped, self.combined, self.gated, self.linear] * 2
        steps += [self.gathered, self.relative, self.regrouped, self.weighted]
        steps += [self.read_back, self.stopped, self.centred, self.shuffled, self.mlp]
        if self.is_large:
            self.messages.append(self.mlp())
        for _ in range(self.random.choice([0, 1, 1, 1, 2, 2, 2, 3, 4, 8])):
            last, start = self.messages[-1], len(self.lines)
            new = self.random.choice(steps)()
            # Few messages should be dead code.
            is_read = re.search(rf"{last.name}\b", " ".join(self.lines[start:]))
            if new.shape == last.shape and not is_read:
                new = self.apply(self.random.choice(["add", "mul"]), new, last)
            self.messages.append(new)
        total = self.reduced(self.messages[-1])
        for _ in range(self.random.choice([0, 0, 0, 0, 1, 2])):
            other = self.reduced(self.messages[-1])
            total = self.apply("add", total, other)
        if len(total.shape) == 2 and self.chance(0.3):
            self.mlp(total)

    def choose_wrt(self, floats):
        count = self.random.choice([1, 1, 2, 2, 3, len(floats)])
        return sorted(self.random.sample(floats, min(count, len(floats))))

    def add_edges(self):
        """Half of the edges may end at one node, and a fifth may be self loops."""
        random = self.draw.random
        ends = random.integers(self.nodes, size=(2, self.edges))
        if self.chance(0.6):
            ends[random.random(ends.shape) < 0.5] = self.nodes // 2
        if self.chance(0.5):
            ends[0] = np.where(random.random(self.edges) < 0.2, ends[1], ends[0])
        if self.chance(0.1):
            ends = ends[:, ends[1].argsort()]
        self.source, self.target = map(self.add_endpoints, ends)

    def add_endpoints(self, rows):
        tensor = Tensor(rows.astype(self.random.choice([np.int32, np.int64])))
        type_ = tensor.type(dynamic=not self.chance(self.static))
        keep = "{sgrad.keep}" if self.chance(0.6) else ""
        return self.add_input(type_, tensor, keep), type_, rows

    def new_broadcast(self, shape, dims):
        """A value whose sizes along `dims` are a static 1."""
        value = self.new_value([1 if d in dims else n for d, n in enumerate(shape)])
        declared = [1 if d in dims else n for d, n in enumerate(value.declared)]
        return replace(value, declared=tuple(declared))

    def message(self):
        return self.random.choice(self.messages[-1 if self.chance(0.6) else -3 :])

    def apply(self, op, a, b, units=()):
        result = self.new_broadcast(np.broadcast_shapes(a.shape, b.shape), units)
        return self.emit(op, [a, b], result, lambda a, b: eager.binary(op, a, b))

    def map(self, op, x):
        result = replace(x, name=self.new_value(()).name)
        return self.emit(op, [x], result, lambda x: eager.unary(op, x))

    def total(self, x, dim):
        attributes = f"{{dims = array<i64: {dim}>, keep_dims = true}}"
        result = self.new_broadcast(x.shape, [dim])
        return self.emit("sum", [x], result, lambda x: eager.total(x, dim), attributes)

    def joined(self, a, b):
        result = self.new_value((self.edges, a.shape[1] + b.shape[1]))
        return self.emit(
            "concat", [a, b], result, lambda a, b: eager.concat(a, b, 1), "{dim = 1}"
        )

    def gathered(self, inner=None, table=None, end=None, units=()):
        inner = inner or self.random.choice(
            [(self.heads * self.width,), (self.heads, self.width)]
        )
        table = table or self.pick((self.nodes, *inner), sparse=False)
        name, type_, rows = end or self.random.choice([self.source, self.target])
        result = self.new_broadcast((self.edges, *table.shape[1:]), units)
        text = f"sgrad.gather {table.name}, {name} : ({table.type}, {type_}) -> {result.type}"
        return self.define(text, [table], result, lambda x: eager.gather(x, rows))

    def reduced(self, x):
        name, type_, rows = self.random.choice([self.source, self.target, self.target])
        base = self.pick((self.nodes, *x.shape[1:]), sparse=False)
        kinds = ["sum", "sum", "mean"] + ["max", "min"] * (not self.is_smooth)
        kind = self.random.choice(kinds)
        include_self, result = self.chance(0.5), self.new_value(base.shape)
        text = f"""sgrad.scatter_reduce {base.name}, {name}, {x.name}
            {{kind = "{kind}", include_self = {str(include_self).lower()}}}
            : ({base.type}, {type_}, {x.type}) -> {result.type}"""
        return self.define(
            text,
            [base, x],
            result,
            lambda b, x: eager.scatter_reduce(b, rows, x, kind, include_self),
        )

    def read_back(self):
        x = self.message()
        table = self.reduced(x)
        if len(x.shape) == 2 and x.shape[1] == self.heads * self.width:
            table = self.mlp(table) if self.chance(0.4) else table
        return self.apply("sub", x, self.gathered(table=table))

    def centred(self):
        """As in batch norm, every row waits for a sum over all of them."""
        x = self.message()
        scale = self.constant(2.0 ** -(self.edges or 1).bit_length())
        return self.apply("sub", x, self.apply("mul", self.total(x, 0), scale, [0]))

    def shuffled(self):
        """Through ops whose rows are not the edges."""
        x = self.message()
        x = x if len(x.shape) == 2 else self.regrouped(x)
        shape = x.shape[::-1]
        across = self.emit("transpose", [x], self.new_value(shape), eager.transpose)
        across = self.map("tanh", across)
        return self.emit(
            "transpose", [across], self.new_value(x.shape), eager.transpose
        )

    def mlp(self, x=None):
        """Of edges or of nodes, perhaps with a row norm and a residual."""
        x = x or self.message()
        x = x if len(x.shape) == 2 else self.regrouped(x)
        y = self.layer(self.map("tanh", self.layer(x)))
        if self.chance(0.5):
            squares = self.total(self.map("square", y), 1)
            padded = self.apply("add", squares, self.constant(1), units=[1])
            y = self.apply("div", y, self.map("sqrt", padded))
        return self.apply("add", x, y) if x.shape == y.shape and self.chance(0.5) else y

    def mapped(self):
        x = self.message()
        ops = ["tanh", "sigmoid", "square", "neg"]
        op = self.random.choice(ops + ["relu", "leaky_relu"] * (not self.is_smooth))
        return self.emit(op, [x], self.new_value(x.shape), lambda x: eager.unary(op, x))

    def stopped(self):
        x = self.message()
        result = replace(x, name=self.new_value(()).name)
        stopped = self.emit("stop_gradient", [x], result, eager.stop_gradient)
        return self.apply(self.random.choice(["add", "mul"]), stopped, self.like(x))

    def like(self, x):
        return self.random.choice([m for m in self.messages if m.shape == x.shape])

    def gated(self):
        """By a column that has a number for each node or for each edge."""
        x, choice = self.message(), self.random.randrange(5)
        units = range(1 if self.chance(0.7) else len(x.shape) - 1, len(x.shape))
        column = self.new_broadcast(x.shape, units)
        if choice == 0:
            column = self.add_argument(column)
        elif choice == 1:
            column = self.total(self.like(x), len(x.shape) - 1)
        elif choice == 2:
            flat = self.gathered(table=self.pick((self.nodes,), sparse=False))
            flat = self.map("tanh", flat) if self.chance(0.5) else flat
            column = self.reshaped(flat, [1] * (len(x.shape) - 1), are_units=True)
        else:
            column = self.gathered(column.shape[1:], units=units)
        column = self.map("tanh", column) if self.chance(0.3) else column
        operands = self.random.sample([x, column], 2)
        return self.apply(self.random.choice(["add", "mul", "mul"]), *operands)

    def difference(self):
        """Of positions, in one of its spellings."""
        table = self.new_value((self.nodes, self.random.choice([2, 3, 9])))
        far = 2.0 ** (min(MANTISSAS[self.element], 24) - self.random.choice([3, 6]))
        data = far + self.draw.dense(*table.shape).data
        table = self.add_argument(table, Tensor(data))
        left, choice = self.gathered(table=table, end=self.source), self.random.random()
        if choice < 0.1:
            result = self.new_broadcast(table.shape, [0])
            attributes = "{dims = array<i64: 0>, keep_dims = true}"
            mean = self.emit("mean", [table], result, eager.mean_row, attributes)
            return self.apply("sub", left, mean)
        if choice < 0.2:
            origin = self.new_value(table.shape[1:])
            origin = self.add_argument(origin, Tensor(data[0].copy()))
            return self.apply("sub", left, origin)
        if choice < 0.4:
            opposite = self.add_argument(self.new_value(table.shape), Tensor(-data))
            return self.apply("add", left, self.gathered(table=opposite))
        right = self.gathered(table=table, end=self.target)
        if choice < 0.5:
            return self.apply("add", left, self.map("neg", right))
        if choice < 0.6:
            return self.apply("add", self.apply("mul", right, self.constant(-1)), left)
        return self.apply("sub", left, right)

    def relative(self):
        """A layer on a difference. Normalised, it has a vast slope on a self loop."""
        x = self.difference()
        if self.chance(0.3):
            x = self.joined(*self.random.sample([x, self.gathered((3,))], 2))
        x = self.layer(x)
        if self.chance(0.7):
            return self.map("tanh", x)
        squares = self.total(self.map("square", x), 1)
        padded = self.apply("add", squares, self.constant(2.0**-40), units=[1])
        return self.apply("div", x, self.map("sqrt", padded))

    def combined(self):
        """With gathered rows, another message, edge features or a parameter."""
        x = self.message()
        if self.chance(0.5):
            other = self.gathered(x.shape[1:])
        else:
            other = self.pick(x.shape, sparse=False, broadcasts=True)
        return self.apply(self.random.choice(["add", "sub", "mul"]), x, other)

    def reshaped(self, x, inner, are_units=False):
        units = range(1, 1 + len(inner) * are_units)
        result, sizes = self.new_broadcast((self.edges, *inner), units), []
        for dim, (size, declared) in enumerate(
            zip(result.shape, result.declared, strict=True)
        ):
            if declared is None:
                sizes.append(self.new_value(()).name)
                value = (
                    f"arith.constant {size} : index"
                    if dim
                    else f"tensor.dim {x.name}, %c0 : {x.type}"
                )
                self.lines.append(f"{sizes[-1]} = {value}")
        text = f"""sgrad.reshape {", ".join([x.name, *sizes])}
            : ({", ".join([x.type] + ["index"] * len(sizes))}) -> {result.type}"""
        return self.define(text, [x], result, lambda x: eager.reshape(x, result.shape))

    def regrouped(self, x=None):
        x = x or self.message()
        if len(x.shape) == 3:
            return self.reshaped(x, [math.prod(x.shape[1:])])
        heads = 1 if x.shape[1] % self.heads else self.heads
        return self.reshaped(x, [heads, x.shape[1] // heads])

    def weighted(self):
        """By the softmax of a score for each edge and head, or for each feature."""
        x = scores = self.message()
        if self.chance(0.7):
            scores = self.total(x, len(x.shape) - 1)
        name, type_, rows = self.target
        count, (weights,) = self.new_value(()).name, self.renamed([scores])
        self.lines.append(f"{count} = arith.constant {self.nodes} : index")
        text = f"""sgrad.segment_softmax {scores.name}, {name}, {count}
            : ({scores.type}, {type_}, index) -> {weights.type}"""
        self.define(
            text,
            [scores],
            weights,
            lambda x: eager.segment_softmax(x, rows, self.nodes),
        )
        return self.apply("mul", self.gathered(x.shape[1:]), weights)

    def layer(self, x):
        width = self.heads * self.width
        weights = self.pick((x.shape[1], width), sparse=False)
        result = self.new_value((x.shape[0], width))
        if self.chance(0.6):
            return self.emit("matmul", [x, weights], result, eager.matmul)
        bias = self.pick(result.shape[self.chance(0.8) :], sparse=False)
        return self.emit("addmm", [bias, x, weights], result, eager.addmm)

    def linear(self):
        """Of a message, of gathered rows, or of their sum or concatenation."""
        x = self.message() if self.chance(0.6) else self.gathered()
        x = x if len(x.shape) == 2 else self.regrouped(x)
        if self.chance(0.2):
            op = self.random.choice(["add", "sub"])
            x = self.apply(op, x, self.gathered(x.shape[1:]))
        if self.chance(0.4):
            other = self.gathered(x.shape[1:])
            other = self.map("tanh", other) if self.chance(0.3) else other
            x = self.joined(*self.random.sample([x, other], 2))
        elif self.chance(0.2) and x.shape[1]:
            end = self.new_value(()).name
            self.lines.append(f"{end} = arith.constant {x.shape[1]} : index")
            result = self.new_value((self.edges, x.shape[1] - 1))
            text = f"sgrad.slice {x.name}, %c1, {end} {{dim = 1}} : ({x.type}, index, index) -> {result.type}"
            return self.define(text, [x], result, lambda x: eager.columns(x, 1, None))
        return self.layer(x)
