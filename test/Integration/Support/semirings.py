"""Random linalg.generic bodies of semiring ops, each with its meaning in NumPy."""

from dataclasses import dataclass

import numpy as np
from contractions import Operand, draw_encoding, make_operand

# A region's last op, on %x and %y, and what it computes.
FOLDS = {
    "sum": ("%z = arith.addf %x, %y : f64", np.add),
    "product": ("%z = arith.mulf %x, %y : f64", np.multiply),
    "maximum": ("%z = arith.maximumf %x, %y : f64", np.maximum),
    "nearest": (
        """%ax = math.absf %x : f64
        %ay = math.absf %y : f64
        %less = arith.cmpf olt, %ax, %ay : f64
        %z = arith.select %less, %x, %y : f64""",
        lambda x, y: np.where(abs(x) < abs(y), x, y),
    ),
    # Neither associative nor differentiable.
    "horner": (
        "%h = arith.mulf %x, %half : f64\n%z = arith.subf %h, %y : f64",
        lambda x, y: x / 2 - y,
    ),
}


@dataclass
class Term:
    name: str
    value: np.ndarray
    present: np.ndarray


class Semiring:
    """With `plain`, it keeps to what upstream's sparsifier compiles."""

    def __init__(self, seed, plain=False):
        self.random = random = np.random.default_rng(seed)
        self.plain, self.lines, self.inputs = plain, [], []
        self.loops = "ijk"[: random.integers(1, 3 if plain else 4)]
        self.sizes = {loop: int(random.choice([2, 3, 4, 6])) for loop in self.loops}
        self.shape = tuple(self.sizes.values())
        self.fold = random.choice(["", "", "plain", *FOLDS])
        self.term = self.draw_semiring(2)
        count = len(self.loops) - (
            random.integers(1, len(self.loops) + 1) if self.fold else 0
        )
        self.output = self.draw_operand(
            self.loops[:count] if plain else self.shuffle(count),
            # Upstream would store a selection's condition in a dense result.
            (random.random() < 0.6 and not (plain and self.fold))
            or (plain and "sparse_tensor.select" in self.lines[-1]),
            0 if plain else random.choice([0, 0.3]),
        )
        self.total_first = random.random() < 0.5

    def shuffle(self, count):
        return "".join(self.random.permutation(list(self.loops))[:count])

    def draw_operand(self, subscripts, is_sparse, density=0.5):
        shape = [self.sizes[loop] for loop in subscripts]
        encoding = None
        if is_sparse and shape:
            encoding = draw_encoding(self.random, shape, self.plain, self.plain)
        return make_operand(self.random, subscripts, self.sizes, encoding, density)

    def spread(self, x, array):
        ones = np.ones(self.shape, array.dtype)
        return np.einsum(f"{x.subscripts},{self.loops}->{self.loops}", array, ones)

    def emit(self, text, value, present):
        name = f"%t{len(self.lines)}"
        self.lines.append(f"{name} = {text}")
        return Term(name, np.where(present, value, 0), present)

    def draw_leaf(self):
        count = len(self.loops)
        if self.inputs and not self.plain:
            count = self.random.integers(1, count + 1)
        x = self.draw_operand(
            self.loops if self.plain else self.shuffle(count),
            self.plain or self.random.random() < 0.8,
        )
        self.inputs.append(x)
        name = f"%e{len(self.inputs) - 1}"
        return Term(name, self.spread(x, x.data), self.spread(x, x.stored))

    def draw_term(self, depth):
        choice = self.random.random()
        if not depth or choice < 0.5 or self.plain:
            return self.draw_leaf()
        if choice < 0.75:
            return self.draw_semiring(depth)
        x, y = self.draw_term(depth - 1), self.draw_term(depth - 1)
        if choice < 0.88:
            text = f"arith.mulf {x.name}, {y.name} : f64"
            return self.emit(text, x.value * y.value, x.present & y.present)
        text = f"arith.subf {x.name}, {y.name} : f64"
        return self.emit(text, x.value - y.value, x.present | y.present)

    def draw_region(self, *choices):
        """One of the (text, value) `choices`, or an empty region."""
        index = self.random.integers(-1, 3 * len(choices))
        text, value = choices[index % len(choices)]
        return (text, value, True) if index >= 0 else ("{}", 0, False)

    def draw_semiring(self, depth):
        def region(arguments, op):
            header = ", ".join(f"%{name}: f64" for name in arguments)
            return f"{{\n^bb0({header}):\n%z = {op} : f64\nsparse_tensor.yield %z : f64\n}}"

        x = self.draw_term(depth - 1)
        kind = self.random.integers(bool(self.plain and self.fold), 4)
        cosine = region("x", "math.cos %x")
        if kind == 0:
            text = f"""sparse_tensor.select {x.name} : f64 {{
                ^bb0(%x: f64):
                  %z = arith.cmpf olt, %x, %half : f64
                  sparse_tensor.yield %z : i1
                }}"""
            return self.emit(text, x.value, x.present & (x.value < 0.5))
        if kind == 1:
            ways = [
                (x.present, *self.draw_region((cosine, np.cos(x.value)))),
                (~x.present, "{}", 0, False)
                if self.random.random() < 0.6
                else (~x.present, "{ sparse_tensor.yield %half : f64 }", 0.5, True),
            ]
            text = "sparse_tensor.unary {0} : f64 to f64 present = {1} absent = {2}"
            names = x.name
        else:
            y = self.draw_term(depth - 1)
            difference = region("xy", "arith.subf %x, %y"), x.value - y.value
            ways = [(x.present & y.present, *self.draw_region(difference))]
            for own, other in ((x, y), (y, x)):
                choices = ("identity", own.value), (cosine, np.cos(own.value))
                ways.append((own.present & ~other.present, *self.draw_region(*choices)))
            text = "sparse_tensor.binary {0} : f64, f64 to f64 overlap = {1} left = {2} right = {3}"
            names = f"{x.name}, {y.name}"
        return self.emit(
            text.format(names, *(way[1] for way in ways)),
            sum(np.where(holds, value, 0) for holds, _, value, _ in ways),
            sum(holds & gives for holds, _, _, gives in ways) > 0,
        )

    @property
    def operands(self):
        return [*self.inputs, self.output]

    def write_update(self):
        term = self.term.name
        if not self.fold:
            return f"linalg.yield {term} : f64"
        pair = f"%total, {term}" if self.total_first else f"{term}, %total"
        update = f"arith.addf {pair} : f64"
        if self.fold != "plain":
            update = f"""sparse_tensor.reduce {pair}, %start : f64 {{
                ^bb0(%x: f64, %y: f64):
                  {FOLDS[self.fold][0]}
                  sparse_tensor.yield %z : f64
                }}"""
        return f"%next = {update}\nlinalg.yield %next : f64"

    def program(self, dynamic=False):
        *types, result = (x.type(dynamic) for x in self.operands)
        names = [f"%a{i}" for i in range(len(types))]
        maps = [
            f"affine_map<({', '.join(self.loops)}) -> ({', '.join(x.subscripts)})>"
            for x in self.operands
        ]
        kinds = [
            '"parallel"' if loop in self.output.subscripts else '"reduction"'
            for loop in self.loops
        ]
        init = "%init"
        if self.plain and self.output.encoding:
            init = "%none"
        return f"""func.func @main({"".join(map("{}: {}, ".format, names, types))}%init: {result}) -> {result} {{
          %half = arith.constant 0.5 : f64
          %start = arith.constant 1.75 : f64
          {f"%none = tensor.empty() : {result}" * (init == "%none")}
          %r = linalg.generic {{indexing_maps = [{", ".join(maps)}], iterator_types = [{", ".join(kinds)}]}}
              ins({", ".join(names)} : {", ".join(types)}) outs({init} : {result}) {{
          ^bb0({"".join(f"%e{i}: f64, " for i in range(len(types)))}%total: f64):
            {chr(10).join(self.lines)}
            {self.write_update()}
          }} -> {result}
          return %r : {result}
        }}"""

    @property
    def is_smooth(self):
        """The zeros that fill blocks may tie for the nearest term."""
        has_ties = (self.term.present & (self.term.value == 0)).sum() > 1
        return self.fold != "horner" and not (self.fold == "nearest" and has_ties)

    def evaluate(self):
        """The result, and the elements that got a value or kept one."""
        output: Operand = self.output
        data, got = np.zeros(output.data.shape), np.zeros(output.data.shape, bool)
        for point in map(tuple, np.argwhere(self.term.present)):
            at = tuple(point[self.loops.index(loop)] for loop in output.subscripts)
            term = self.term.value[point]
            if self.fold in FOLDS:
                pair = (data[at] if got[at] else 1.75, term)
                data[at] = FOLDS[self.fold][1](*pair[:: 1 if self.total_first else -1])
            else:
                data[at] += term
            got[at] = True
        if not self.fold:
            return data, got
        if self.fold in FOLDS and not data.ndim and not got:
            return data + 1.75, ~got
        kept = output.data if self.fold == "plain" else np.where(got, 0, output.data)
        return data + kept, got | output.stored
