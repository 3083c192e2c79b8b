"""Random chains of reductions along rows and elementwise ops, with NumPy's values."""

import random
from dataclasses import dataclass

import numpy as np
from harness import ELEMENTS, tensor_type
from scipy import special

UNARY = {"tanh": np.tanh, "sin": np.sin, "neg": np.negative, "sigmoid": special.expit}
BINARY = {"add": np.add, "sub": np.subtract, "mul": np.multiply}
REDUCTIONS = {"sum": np.sum, "mean": np.mean, "max": np.max, "min": np.min}
SOFTMAXES = {"softmax": special.softmax, "log_softmax": special.log_softmax}


@dataclass
class Value:
    name: str
    data: np.ndarray
    shape: tuple
    element: str

    @property
    def type(self):
        return tensor_type(self.shape, self.element)


class RowProgram:
    """`text` takes `inputs`, of which `wrt` are floats, and gives `results`."""

    def __init__(self, seed, dtype=np.float64):
        self.random, self.numbers = random.Random(seed), np.random.default_rng(seed)
        pick = self.random.choice
        self.dtype, self.lines, self.parameters = dtype, [], []
        # Around the lengths of a vector, of a short row, of a block of rows and of
        # the longest row for one warp.
        width = pick([2, 3, 4, 6, 7, 16, 33, 63, 64, 100, 500, 1024, 1500, 4100])
        rows = max(
            pick([3000, 40_000, 150_000]) // width, 65 if width < 4000 else 9
        ) + pick(range(3))
        sizes = pick([(rows, width), (rows, width), (rows // 2 + 1, 3, width)])
        shape = tuple(pick([size, None]) for size in sizes)
        self.values = [self.take_floats(sizes, shape) for _ in range(2)]
        self.values.append(self.take_floats(sizes[-1:], shape[-1:]))
        self.wrt = [0, 1, 2]
        steps = [self.unary, self.binary, self.reduce] * 3 + [self.binary] * 2
        steps += [self.softmax, self.softmax, self.gather, self.flip, self.regroup]
        for _ in range(self.random.randint(4, 12)):
            pick(steps)()
        self.results = [self.values[-1], *self.random.sample(self.values[3:], 2)]
        if self.random.random() < 0.3:
            self.results.append(self.loss())
        self.inputs = [parameter.data for parameter in self.parameters]
        self.inputs[:3] = [data.astype(dtype) for data in self.inputs[:3]]

        names, types = zip(*((r.name, r.type) for r in self.results), strict=True)
        parameters = ", ".join(f"{p.name}: {p.type}" for p in self.parameters)
        self.text = "\n".join(
            [
                f"func.func @main({parameters}) -> ({', '.join(types)}) {{",
                *self.lines,
                f"return {', '.join(names)} : {', '.join(types)}\n}}",
            ]
        )

    def take(self, data, shape, element):
        self.parameters.append(Value(f"%p{len(self.parameters)}", data, shape, element))
        return self.parameters[-1]

    def take_floats(self, sizes, shape):
        data = self.numbers.uniform(-1, 1, sizes).astype(np.float32).astype(float)
        return self.take(data, shape, ELEMENTS[np.dtype(self.dtype).name])

    def emit(self, op, operands, data, shape, attributes=""):
        result = Value(f"%v{len(self.lines)}", data, shape, operands[0].element)
        self.lines.append(
            f"{result.name} = sgrad.{op} {', '.join(x.name for x in operands)} "
            f"{{{attributes}}} : ({', '.join(x.type for x in operands)}) -> {result.type}"
        )
        return result

    def add(self, *arguments):
        self.values.append(self.emit(*arguments))

    def pick(self, whole=False):
        """Mostly a recent value."""
        sizes = self.values[0].data.shape
        found = [x for x in self.values if not whole or x.data.shape == sizes]
        return self.random.choice(found[-2:] if self.random.random() < 0.7 else found)

    def unary(self):
        x, op = self.pick(), self.random.choice(list(UNARY))
        self.add(op, [x], UNARY[op](x.data), x.shape)

    def binary(self):
        x, y, op = self.pick(True), self.pick(), self.random.choice(list(BINARY))
        self.add(op, [x, y], BINARY[op](x.data, y.data), x.shape)

    def reduce(self):
        x, op = self.pick(True), self.random.choice(list(REDUCTIONS))
        rank = len(x.shape)
        dims = self.random.choice(
            [(rank - 1,)] * 4 + [tuple(range(1, rank)), (0,), (1,)]
        )
        shape = tuple(1 if dim in dims else size for dim, size in enumerate(x.shape))
        attributes = f"dims = array<i64: {', '.join(map(str, dims))}>, keep_dims = true"
        self.add(
            op, [x], REDUCTIONS[op](x.data, dims, keepdims=True), shape, attributes
        )

    def softmax(self):
        x, op = self.pick(True), self.random.choice(list(SOFTMAXES))
        dim = self.random.choice([-1, -1, -1, 1])
        self.add(op, [x], SOFTMAXES[op](x.data, dim), x.shape, f"dim = {dim}")

    def gather(self):
        x, dim = self.pick(True), self.random.choice([0, -1])
        size = x.data.shape[dim]
        order = self.take(
            self.numbers.integers(size, size=size), (x.shape[dim],), "i64"
        )
        self.add(
            "gather", [x, order], x.data.take(order.data, dim), x.shape, f"dim = {dim}"
        )

    def flip(self):
        """A softmax that writes in another order than it reads."""
        x = self.pick(True)
        order = (1, 0, *range(2, len(x.shape)))
        attribute = f"perm = array<i64: {', '.join(map(str, order))}>"
        shape = tuple(x.shape[dim] for dim in order)
        y = self.emit("transpose", [x], x.data.transpose(order), shape, attribute)
        y = self.emit("softmax", [y], special.softmax(y.data, -1), shape)
        self.add("transpose", [y], y.data.transpose(order), x.shape, attribute)

    def reshape(self, x, sizes, shape):
        dynamic = []
        for size, static in zip(sizes, shape, strict=True):
            if static is None:
                dynamic.append(f"%n{len(self.lines)}")
                self.lines.append(f"{dynamic[-1]} = arith.constant {size} : index")
        result = Value(f"%v{len(self.lines)}", x.data.reshape(sizes), shape, x.element)
        self.lines.append(
            f"{result.name} = sgrad.reshape {', '.join([x.name, *dynamic])} : "
            f"({', '.join([x.type] + ['index'] * len(dynamic))}) -> {result.type}"
        )
        return result

    def regroup(self):
        """A softmax of the same memory in other rows."""
        x = self.pick(True)
        first = x.data.shape[self.random.choice([0, -1])]
        sizes = (first, x.data.size // first)
        y = self.reshape(x, sizes, tuple(self.random.choice([n, None]) for n in sizes))
        y = self.emit("softmax", [y], special.softmax(y.data, -1), y.shape)
        self.values.append(self.reshape(y, x.data.shape, x.shape))

    def loss(self):
        x = self.pick(True)
        if len(x.shape) > 2:
            y = self.pick(True)
            return self.emit("mse_loss", [x, y], np.mean((x.data - y.data) ** 2), ())
        rows, width = x.data.shape
        labels = self.take(self.numbers.integers(width, size=rows), x.shape[:1], "i64")
        picked = x.data[np.arange(rows), labels.data]
        return self.emit("nll_loss", [x, labels], -picked.mean(), ())
