"""Seeded programs of 5 to 30 ops, each with the steps that evaluate it in `eager`.

They have branches and loops, sizes of 0 and 1, sizes that are static in one type
and dynamic in the next, broadcasts, values that nothing uses, and inf and NaN.
"""

import random
from dataclasses import dataclass, replace

import eager
import numpy as np
from harness import Draw, Scalar, Tensor, tensor_type


@dataclass(frozen=True)
class Value:
    name: str
    shape: tuple
    declared: tuple
    layout: str | None

    @property
    def type(self):
        return tensor_type(self.declared, "f64", self.layout, len(self.shape))


def types(values):
    return ", ".join(value.type for value in values)


def names(values):
    return ", ".join(value.name for value in values)


def execute(steps, values):
    for step in steps:
        step(values)


class Program:
    # How often a size is static.
    static = 0.6

    def __init__(self, seed):
        self.random, self.draw = random.Random(seed), Draw(seed)
        self.sizes = self.random.choices([0, 1, 2, 3, 5, 18], [1, 4, 4, 4, 4, 1], k=3)
        self.is_poisoned = self.random.random() < 0.4
        self.parameters, self.inputs, self.arguments = [], [], []
        self.parameter_types = []
        self.lines, self.steps, self.scope = [], [], []
        self.count, self.depth = 0, 0
        self.budget = self.random.randint(5, 30)
        self.generate()
        self.results = [self.scope[-1], *self.random.choices(self.scope, k=seed % 3)]
        self.cotangents = [self.draw.dense(*value.shape) for value in self.results]
        floats = [i for i, value in enumerate(self.inputs) if value.is_float]
        self.floats = dict(zip(floats, self.arguments, strict=True))
        self.wrt = self.choose_wrt(floats)
        self.directions = [self.draw.dense(*self.floats[i].shape) for i in self.wrt]

    def choose_wrt(self, floats):
        return floats

    def generate(self):
        while self.budget > 0 or not self.scope:
            self.add_op()

    @property
    def text(self):
        body = "\n".join(self.lines)
        return f"""
            func.func @main({", ".join(self.parameters)}) -> ({types(self.results)}) {{
            %c0 = arith.constant 0 : index
            %c1 = arith.constant 1 : index
            {body}
            return {names(self.results)} : {types(self.results)}
            }}"""

    def derivative(self, second=None):
        """A module whose @derivative takes the inputs and the cotangents, and gives the
        results and the gradients. With the op "vjp" or "jvp" as `second`, it also takes
        `directions`, and gives the gradients and their derivatives along those."""

        def dense(values):
            return [replace(value, layout=None).type for value in values]

        def function(name, op, callee, arguments, seeds, results, dropped=0):
            every = [f"%a{i}" for i in range(len(arguments + seeds))]
            typed = [f"{a}: {t}" for a, t in zip(every, arguments + seeds, strict=True)]
            kept = ", ".join(results[dropped:])
            return f"""
            func.func {name}({", ".join(typed)}) -> ({kept}) {{
            %r:{len(results)} = sgrad.{op} @{callee}({", ".join(every[: len(arguments)])}),
                {", ".join(every[len(arguments) :])} {{wrt = array<i64: {str(self.wrt)[1:-1]}>}}
                : ({", ".join(arguments + seeds)}) -> ({", ".join(results)})
            return {", ".join(f"%r#{k}" for k in range(dropped, len(results)))} : {kept}
            }}"""

        text, inputs = self.text.replace("@main", "private @main"), self.parameter_types
        gradients = [self.floats[i].type for i in self.wrt]
        cotangents = dense(self.results)
        outputs = [value.type for value in self.results] + gradients
        first = "vjp", "main", inputs, cotangents, outputs
        if not second:
            return text + function("@derivative", *first)
        text += function("private @first", *first, dropped=len(self.results))
        directions = dense(self.floats[i] for i in self.wrt)
        return text + function(
            "@derivative",
            second,
            "first",
            inputs + cotangents,
            directions,
            gradients * 2,
        )

    def evaluate(self, noise=None, step=0):
        """The results, as nodes, and the gradients, at the inputs plus `step` times
        the directions."""
        eager.Node.noise = noise
        leaves = [
            eager.Node(self.inputs[i].data + step * direction.data, self.inputs[i].mask)
            for i, direction in zip(self.wrt, self.directions, strict=True)
        ]
        values = {
            value: eager.Node(self.inputs[i].data, self.inputs[i].mask)
            for i, value in self.floats.items()
        }
        values.update(zip(map(self.floats.get, self.wrt), leaves, strict=True))
        with np.errstate(all="ignore"):
            execute(self.steps, values)
            results = [values[value] for value in self.results]
            cotangents = [cotangent.data for cotangent in self.cotangents]
            return results, eager.backward(results, cotangents, leaves)

    # Values

    def chance(self, probability):
        return self.random.random() < probability

    def size(self):
        return self.random.choice(self.sizes)

    def any_shape(self):
        return tuple(self.size() for _ in range(self.random.choice([2, 2, 2, 3])))

    def new_value(self, shape, sparse=False):
        self.count += 1
        layouts = ["csr", "csr", "coo"] + ["csc"] * (len(shape) == 2)
        return Value(
            f"%v{self.count}",
            tuple(shape),
            tuple(size if self.chance(self.static) else None for size in shape),
            self.random.choice(layouts) if sparse else None,
        )

    def add_input(self, type_, data, attributes=""):
        self.parameters.append(f"%p{len(self.inputs)}: {type_} {attributes}")
        self.parameter_types.append(type_)
        self.inputs.append(data)
        return f"%p{len(self.inputs) - 1}"

    def add_argument(self, value, data=None):
        shape, layout = value.shape, value.layout
        data = data or (
            self.draw.sparse(layout, *shape) if layout else self.draw.dense(*shape)
        )
        if self.is_poisoned and data.data.size and self.chance(0.3):
            at = tuple(self.random.randrange(size) for size in shape)
            if not layout or data.mask[at]:
                data.data[at] = self.random.choice([np.inf, -np.inf, np.nan, 0])
        value = replace(value, name=self.add_input(value.type, data))
        self.arguments.append(value)
        return value

    def pick(self, shape=None, sparse=None, broadcasts=False, rank=None):
        """A recent value that fits, or else a new argument."""

        def fits(value):
            if sparse not in (None, bool(value.layout)):
                return False
            if shape is None:
                return len(value.shape) in ([rank] if rank else [2, 3])
            if value.layout or not broadcasts:
                return value.shape == shape
            return len(value.shape) <= len(shape) and all(
                size == wanted or declared == 1
                for size, declared, wanted in zip(
                    value.shape[::-1], value.declared[::-1], shape[::-1], strict=False
                )
            )

        known = [value for value in self.arguments + self.scope if fits(value)]
        if known and self.chance(0.85):
            return self.random.choice(known[-3:] if self.chance(0.7) else known)
        if shape is None:
            shape = (
                tuple(self.size() for _ in range(rank)) if rank else self.any_shape()
            )
        value = self.new_value(shape, self.chance(0.4) if sparse is None else sparse)
        if broadcasts and not value.layout:
            sizes = zip(value.shape, value.declared, strict=True)
            sizes = [(1, 1) if self.chance(0.3) else pair for pair in sizes]
            sizes = sizes[self.random.choice([0, 0, 1, len(sizes)]) :]
            value = replace(
                value,
                shape=tuple(size for size, _ in sizes),
                declared=tuple(declared for _, declared in sizes),
            )
        return self.add_argument(value)

    def pick_like(self, model):
        """A value of exactly `model`'s type."""
        value = self.pick(model.shape, bool(model.layout))
        if value.type == model.type:
            return value
        result = replace(model, name=self.new_value(()).name)
        if model.layout:
            return self.emit("convert", [value], result, lambda x: x)
        text = f"tensor.cast {value.name} : {value.type} to {model.type}"
        return self.define(text, [value], result, lambda x: x)

    def define(self, text, operands, result, function):
        def step(values):
            values[result] = function(*(values[operand] for operand in operands))

        self.lines.append(f"{result.name} = {text}")
        self.steps.append(step)
        self.scope.append(result)
        return result

    def emit(self, op, operands, result, function, attributes=""):
        text = f"sgrad.{op} {names(operands)} {attributes} : ({types(operands)}) -> {result.type}"
        return self.define(text, operands, result, function)

    def indices(self, size, count):
        rows = self.draw.random.integers(max(size, 1), size=count if size else 0)
        return self.add_input("tensor<?xi64>", Tensor(rows)), rows

    # Ops

    def add_op(self):
        self.budget -= 1
        ops = [self.unary, self.binary, self.product, self.masked] * 3
        ops += [
            self.attention,
            self.along_dim,
            self.reshuffle,
            self.indexed,
            self.scale,
            self.step,
            self.batched,
            self.add_product,
        ]
        if self.depth < 2:
            ops += [self.branch, self.branch, self.loop, self.loop, self.select]
        self.random.choice(ops)()

    def unary(self, x=None):
        x = x or self.pick()
        op = self.random.choice(
            [op for op in eager.UNARY if not (x.layout and op in eager.FILLING)]
        )
        result = self.new_value(x.shape, x.layout)
        return self.emit(op, [x], result, lambda x: eager.unary(op, x))

    def step(self):
        x, op = self.pick(), self.random.choice([*eager.STEPS, *eager.ARCS])
        result = self.new_value(x.shape, x.layout)
        self.emit(op, [x], result, lambda x: eager.unary(op, x))

    def binary(self, a=None, sparse=None):
        a, op = (
            a or self.pick(),
            self.random.choice(["add", "sub", "mul", "mul", "div"]),
        )
        if op == "div" and not (a.layout and self.chance(0.4)):
            sparse = False
        b = self.pick(a.shape, sparse, broadcasts=True)
        if op != "div" and self.chance(0.5):
            a, b = b, a
        stays_sparse = all if op in ("add", "sub") else any
        shape = np.broadcast_shapes(a.shape, b.shape)
        result = self.new_value(shape, stays_sparse([a.layout, b.layout]))
        return self.emit(op, [a, b], result, lambda a, b: eager.binary(op, a, b))

    def constant(self, number):
        text = f"arith.constant dense<{number:.17e}> : tensor<f64>"
        return self.define(text, [], self.new_value(()), lambda: eager.Node(number))

    def scale(self, x=None):
        x = x or self.pick()
        constant = self.constant(self.random.choice([0.5, -2.0, 3.0, 0.0]))
        result = self.new_value(x.shape, x.layout)
        return self.emit(
            "mul", [x, constant], result, lambda *ab: eager.binary("mul", *ab)
        )

    def product(self, a=None, columns=None, sparse=None):
        a = a or self.pick()
        columns = self.size() if columns is None else columns
        b = self.pick((*a.shape[:-2], a.shape[-1], columns), sparse)
        result = self.new_value((*a.shape[:-1], columns), a.layout and b.layout)
        return self.emit("matmul", [a, b], result, eager.matmul)

    def add_product(self):
        x = self.pick(rank=2, sparse=self.chance(0.7))
        y = self.pick((x.shape[1], self.size()), self.chance(0.7))
        shape = x.shape[0], y.shape[1]
        addend = self.pick(shape, self.chance(0.7))
        result = self.new_value(shape, addend.layout and x.layout and y.layout)
        self.emit("addmm", [addend, x, y], result, eager.addmm)

    def batched(self):
        """One matrix for a whole batch: copied, or as either factor of a product."""
        a, count, width = self.pick(rank=2, sparse=True), self.size(), self.size()
        rows, columns = a.shape
        if self.chance(0.3):
            result = self.new_value((count, rows, columns), sparse=True)
            result = replace(result, declared=result.shape)
            self.emit("broadcast", [a], result, lambda a: eager.broadcast(a, count))
        elif self.chance(0.5):
            self.emit(
                "matmul",
                [a, self.pick((count, columns, width), sparse=False)],
                self.new_value((count, rows, width)),
                lambda a, x: eager.matmul(eager.broadcast(a, count), x),
            )
        else:
            self.emit(
                "matmul",
                [self.pick((count, width, rows), sparse=False), a],
                self.new_value((count, width, columns)),
                lambda x, a: eager.matmul(x, eager.broadcast(a, count)),
            )

    def masked(self):
        """A dense expression that is read only at a mask, perhaps by broadcasting."""
        mask = self.pick(sparse=True)
        stretches = self.chance(0.4)
        shape = tuple(1 if stretches and self.chance(0.4) else n for n in mask.shape)
        x = self.pick(shape, sparse=False)
        if self.chance(0.6):
            left = self.pick((*shape[:-1], self.size()), sparse=False)
            x = self.product(left, shape[-1], sparse=False)
        for _ in range(self.random.randrange(3)):
            x = self.unary(x) if self.chance(0.5) else self.binary(x, sparse=False)
        result = self.new_value(mask.shape, sparse=True)
        if not stretches:
            return self.emit(
                "mask_as", [x, mask], result, lambda x, m: eager.with_mask(x, m.mask)
            )
        unit = replace(x, name=self.new_value(()).name, declared=x.shape)
        x = self.emit("neg", [x], unit, lambda x: eager.unary("neg", x))
        return self.emit("mul", [mask, x], result, lambda *ab: eager.binary("mul", *ab))

    def attention(self):
        mask, width = self.pick(sparse=True), self.size()
        query = self.pick((*mask.shape[:-1], width), sparse=False)
        if self.chance(0.25):
            self.masked_attention(mask, query)
            return
        key = self.pick((*mask.shape[:-2], width, mask.shape[-1]), sparse=False)
        scores = self.emit(
            "masked_matmul",
            [query, key, mask],
            self.new_value(mask.shape, sparse=True),
            lambda query, key, mask: eager.matmul(query, key, mask.mask),
        )
        scores = self.scale(scores) if self.chance(0.5) else scores
        result = self.new_value(mask.shape, sparse=True)
        weights = self.emit("softmax", [scores], result, lambda x: eager.softmax(x, -1))
        self.product(weights, sparse=False)

    def masked_attention(self, mask, query):
        """The op itself, with a further mask that may stretch."""
        key = self.pick((*mask.shape[:-2], mask.shape[-1], query.shape[-1]), False)
        shape = [1 if self.chance(0.4) else size for size in mask.shape]
        kept = Tensor(self.draw.random.random(shape) < 0.7)
        name = self.add_input(kept.type(), kept)
        seed = self.add_input("i64", Scalar("i64", 0))
        result, sums = self.new_value(query.shape), self.new_value(query.shape[:-1])
        operands = [mask, query, key, key]
        self.lines.append(
            f"""{sums.name}:2 = sgrad.attention {names(operands)}, {seed}, {self.condition()[0]}, {name}
            : ({types(operands)}, i64, i1, {kept.type()}) -> ({result.type}, {sums.type})"""
        )

        def attend(mask, query, key, value):
            scores = eager.matmul(query, eager.transpose(key), mask.mask & kept.data)
            return eager.matmul(eager.softmax(scores, -1), value)

        text = f"tensor.cast {sums.name}#0 : {result.type} to {result.type}"
        self.define(text, operands, result, attend)

    def along_dim(self):
        x = self.pick()
        dim = self.random.randrange(len(x.shape))
        if self.chance(0.5):
            result = self.new_value(x.shape, x.layout)
            self.emit(
                "softmax",
                [x],
                result,
                lambda x: eager.softmax(x, dim),
                f"{{dim = {dim}}}",
            )
            return
        sparse = x.layout and self.chance(0.5)
        shape = [1 if i == dim else n for i, n in enumerate(x.shape)]
        result = self.new_value(shape, sparse)
        attributes = f"{{dims = array<i64: {dim}>, keep_dims = true}}"
        self.emit("sum", [x], result, lambda x: eager.total(x, dim, sparse), attributes)

    def reshuffle(self):
        x, choice = self.pick(), self.random.randrange(4)
        if choice == 0 and x.layout:
            self.emit(
                "to_dense",
                [x],
                self.new_value(x.shape),
                lambda x: eager.with_mask(x, None),
            )
        elif choice == 1:
            result = replace(x, name=self.new_value(()).name)
            self.emit("stop_gradient", [x], result, eager.stop_gradient)
        elif choice == 2:
            other = self.pick((self.size(), *x.shape[1:]), bool(x.layout))
            result = self.new_value(
                (x.shape[0] + other.shape[0], *x.shape[1:]), x.layout
            )
            self.emit("concat", [x, other], result, eager.concat)
        else:
            result = self.new_value((*x.shape[:-2], *x.shape[:-3:-1]), x.layout)
            perm = "1, 0" if len(x.shape) == 2 else "0, 2, 1"
            self.emit(
                "transpose",
                [x],
                result,
                eager.transpose,
                f"{{perm = array<i64: {perm}>}}",
            )

    def indexed(self):
        x = self.pick()
        name, rows = self.indices(x.shape[0], self.size())
        picked = (len(rows), *x.shape[1:])
        if x.layout or self.chance(0.5):
            result = self.new_value(picked, x.layout)
            text = f"sgrad.gather {x.name}, {name} : ({x.type}, tensor<?xi64>) -> {result.type}"
            self.define(text, [x], result, lambda x: eager.gather(x, rows))
            return
        updates, result = self.pick(picked, sparse=False), self.new_value(x.shape)
        text = f"""sgrad.scatter_add {x.name}, {name}, {updates.name}
            : ({x.type}, tensor<?xi64>, {updates.type}) -> {result.type}"""
        self.define(
            text, [x, updates], result, lambda x, u: eager.scatter_add(x, rows, u)
        )

    # Control flow

    def condition(self):
        holds = self.chance(0.5)
        return self.add_input("i1", Scalar("i1", int(holds))), holds

    def renamed(self, values):
        return [replace(value, name=self.new_value(()).name) for value in values]

    def region(self, models, arguments=()):
        """The lines, the steps and the yielded values of a block."""
        outer = self.lines, self.steps, self.scope
        self.lines, self.steps, self.scope = [], [], [*self.scope, *arguments]
        self.depth += 1
        for _ in range(self.random.randrange(4)):
            if arguments and self.chance(0.6):
                self.random.choice([self.unary, self.binary])(
                    self.random.choice(arguments)
                )
            else:
                self.add_op()
        yielded = [self.pick_like(model) for model in models]
        self.lines.append(f"scf.yield {names(yielded)} : {types(yielded)}")
        block = "\n".join(self.lines), self.steps, yielded
        self.lines, self.steps, self.scope = outer
        self.depth -= 1
        return block

    def select(self):
        (name, holds), a = self.condition(), self.pick()
        b = self.pick_like(a)
        text = f"arith.select {name}, {a.name}, {b.name} : {a.type}"
        self.define(text, [a, b], *self.renamed([a]), lambda a, b: a if holds else b)

    def branch(self):
        name, holds = self.condition()
        results = self.renamed([self.pick() for _ in range(self.random.randint(1, 2))])
        then, otherwise = self.region(results), self.region(results)
        _, steps, yielded = then if holds else otherwise

        def step(values):
            execute(steps, values)
            values.update(
                zip(results, [values[value] for value in yielded], strict=True)
            )

        self.lines.append(
            f"{names(results)} = scf.if {name} -> ({types(results)}) {{\n"
            f"{then[0]}\n}} else {{\n{otherwise[0]}\n}}"
        )
        self.steps.append(step)
        self.scope += results

    def loop(self):
        trips = self.random.randrange(4)
        end = self.add_input("index", Scalar("index", trips))
        initial = [self.pick() for _ in range(self.random.randint(1, 2))]
        carried, results = self.renamed(initial), self.renamed(initial)
        body, steps, yielded = self.region(carried, carried)

        def step(values):
            state = [values[value] for value in initial]
            for _ in range(trips):
                values.update(zip(carried, state, strict=True))
                execute(steps, values)
                state = [values[value] for value in yielded]
            values.update(zip(results, state, strict=True))

        bindings = ", ".join(
            f"{c.name} = {i.name}" for c, i in zip(carried, initial, strict=True)
        )
        self.lines.append(
            f"{names(results)} = scf.for {self.new_value(()).name} = %c0 to {end} step %c1 "
            f"iter_args({bindings}) -> ({types(results)}) {{\n{body}\n}}"
            + self.random.choice(["", "", " {sgrad.checkpoint}"])
        )
        self.steps.append(step)
        self.scope += results
