"""Seeded message-passing programs: gathers, any work on the edges, and scatters.

Edge lists are unsorted, and have repeated edges, isolated nodes and hubs.
"""

import math

import eager
import numpy as np
from harness import Tensor
from wild_programs import Program


class EdgeProgram(Program):
    def generate(self):
        self.nodes = self.random.choice([1, 5, 5, 23, 23])
        self.edges = self.random.choice([0, 1, 7, 40, 40, 700, 4200])
        self.heads, self.width = self.random.choice(
            [(1, 3), (2, 4), (3, 8), (4, 16), (2, 0)]
        )
        self.is_poisoned &= self.chance(0.5)
        self.source, self.target = self.add_endpoints(), self.add_endpoints()
        self.messages = [self.gathered()]
        steps = [self.gathered, self.mapped, self.mapped, self.combined, self.combined]
        steps += [
            self.combined,
            self.regrouped,
            self.weighted,
            self.linear,
            self.read_back,
        ]
        for _ in range(self.budget // 2):
            self.messages.append(self.random.choice(steps)())
        total = self.reduced(self.messages[-1])
        for _ in range(self.random.randrange(3)):
            other = self.reduced(self.messages[-1])
            total = self.apply("add", total, other)

    def add_endpoints(self):
        """Half of the edges end at one node."""
        random, dtype = self.draw.random, self.random.choice([np.int32, np.int64])
        rows = random.integers(self.nodes, size=self.edges)
        rows = np.where(random.random(self.edges) < 0.5, rows, self.nodes // 2)
        tensor = Tensor(rows.astype(dtype))
        type_ = tensor.type(dynamic=self.chance(0.7))
        keep = "{sgrad.keep}" if random.random() < 0.6 else ""
        return self.add_input(type_, tensor, keep), type_, rows

    def message(self):
        return self.random.choice(self.messages[-3:])

    def apply(self, op, a, b):
        result = self.new_value(np.broadcast_shapes(a.shape, b.shape))
        return self.emit(op, [a, b], result, lambda a, b: eager.binary(op, a, b))

    def gathered(self, inner=None, table=None):
        inner = inner or self.random.choice(
            [(self.heads * self.width,), (self.heads, self.width)]
        )
        table = table or self.pick((self.nodes, *inner), sparse=False)
        name, type_, rows = self.random.choice([self.source, self.target])
        result = self.new_value((self.edges, *table.shape[1:]))
        text = f"sgrad.gather {table.name}, {name} : ({table.type}, {type_}) -> {result.type}"
        return self.define(text, [table], result, lambda x: eager.gather(x, rows))

    def reduced(self, x):
        name, type_, rows = self.random.choice([self.source, self.target, self.target])
        base = self.pick((self.nodes, *x.shape[1:]), sparse=False)
        kind = self.random.choice(["sum", "sum", "mean", "max", "min"])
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
        return self.apply("sub", x, self.gathered(table=self.reduced(x)))

    def mapped(self):
        x = self.message()
        op = self.random.choice(
            ["tanh", "relu", "leaky_relu", "sigmoid", "square", "neg"]
        )
        return self.emit(op, [x], self.new_value(x.shape), lambda x: eager.unary(op, x))

    def combined(self):
        """With gathered rows, another message, edge features or a parameter."""
        x = self.message()
        if self.chance(0.5):
            other = self.gathered(x.shape[1:])
        else:
            other = self.pick(x.shape, sparse=False, broadcasts=True)
        return self.apply(self.random.choice(["add", "sub", "mul"]), x, other)

    def reshaped(self, x, inner):
        result, sizes = self.new_value((self.edges, *inner)), []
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
            shape = (*x.shape[:-1], 1)
            result = self.new_value(shape)
            result = type(result)(result.name, shape, (*result.declared[:-1], 1), None)
            attributes = "{dims = array<i64: -1>, keep_dims = true}"
            scores = self.emit(
                "sum", [x], result, lambda x: eager.total(x, -1), attributes
            )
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

    def linear(self):
        x = self.message()
        x = x if len(x.shape) == 2 else self.regrouped(x)
        if self.chance(0.3):
            other = self.gathered(x.shape[1:])
            result = self.new_value((self.edges, 2 * x.shape[1]))
            x = self.emit(
                "concat",
                [other, x],
                result,
                lambda a, b: eager.concat(a, b, 1),
                "{dim = 1}",
            )
        elif self.chance(0.3) and x.shape[1]:
            end = self.new_value(()).name
            self.lines.append(f"{end} = arith.constant {x.shape[1]} : index")
            result = self.new_value((self.edges, x.shape[1] - 1))
            text = f"sgrad.slice {x.name}, %c1, {end} {{dim = 1}} : ({x.type}, index, index) -> {result.type}"
            return self.define(text, [x], result, lambda x: eager.columns(x, 1, None))
        return self.product(x, self.heads * self.width, sparse=False)
