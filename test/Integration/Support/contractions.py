"""Random einsums as linalg.generic, over random upstream encodings."""

from dataclasses import dataclass

import numpy as np
from harness import Tensor


@dataclass(frozen=True)
class Encoding:
    """Each level is (dimension, "" or "floordiv" or "mod", block size, format)."""

    levels: tuple

    def __str__(self):
        rank = 1 + max(dim for dim, *_ in self.levels)
        levels = ", ".join(
            f"d{dim}{f' {part} {size}' if part else ''}: {kind}"
            for dim, part, size, kind in self.levels
        )
        dims = ", ".join(f"d{dim}" for dim in range(rank))
        return f"#sparse_tensor.encoding<{{map = ({dims}) -> ({levels})}}>"

    def close(self, mask):
        """The elements that are stored for the sake of `mask`: the dense levels
        after the last sparse one are stored whole."""
        shape, axes = [], {}
        for dim, size in enumerate(mask.shape):
            for _, part, block, _ in (lv for lv in self.levels if lv[0] == dim):
                axes[dim, part] = len(shape)
                shape.append(block if part == "mod" else size // block)
        whole = []
        for dim, part, _, kind in reversed(self.levels):
            if kind != "dense":
                break
            whole.append(axes[dim, part])
        blocks = mask.reshape(shape).any(tuple(whole), keepdims=True)
        return np.broadcast_to(blocks, shape).reshape(mask.shape)


def draw_encoding(random, shape, plain=False, in_order=False):
    """With `plain`, it has only dense and compressed levels."""
    outer, inner = [], []
    is_blocked = not plain and random.random() < 0.25
    for dim in range(len(shape)) if in_order else random.permutation(len(shape)):
        sizes = [size for size in (2, 3) if is_blocked and shape[dim] % size == 0]
        size = int(random.choice(sizes)) if sizes else 1
        outer.append((int(dim), "floordiv" if sizes else "", size))
        inner += [(int(dim), "mod", size, "dense")] * bool(sizes)
    kinds = [str(kind) for kind in random.choice(["dense", "compressed"], len(shape))]
    if "compressed" not in kinds:
        kinds[-1] = "compressed"
    if not plain and len(shape) > 1 and random.random() < 0.25:
        middle = ["singleton(nonunique, soa)"] * (len(shape) - 2)
        kinds = ["compressed(nonunique)", *middle, "singleton(soa)"]
    return Encoding(
        (*((*level, kind) for level, kind in zip(outer, kinds, strict=True)), *inner)
    )


@dataclass
class Operand:
    subscripts: str
    data: np.ndarray
    encoding: Encoding | None = None
    # The entries that its file lists.
    listed: np.ndarray | None = None

    @property
    def stored(self):
        if not self.encoding:
            return np.ones(self.data.shape, bool)
        return self.encoding.close(self.listed)

    def type(self, dynamic):
        sizes = "".join("?x" if dynamic else f"{size}x" for size in self.data.shape)
        return f"tensor<{sizes}f64{f', {self.encoding}' if self.encoding else ''}>"

    def as_input(self):
        return Tensor(self.data, "coo" if self.encoding else None, self.listed)


@dataclass
class Contraction:
    """`output` += the sum of `products`, each a list of positions in `inputs`."""

    loops: str
    inputs: list
    products: list
    output: Operand

    @property
    def operands(self):
        return [*self.inputs, self.output]

    def generic(self, dynamic=False):
        """The op, on %a0, %a1, ..., whose result is %r."""
        loops = ", ".join(self.loops)
        maps = ", ".join(
            f"affine_map<({loops}) -> ({', '.join(x.subscripts)})>"
            for x in self.operands
        )
        kinds = ", ".join(
            '"parallel"' if loop in self.output.subscripts else '"reduction"'
            for loop in self.loops
        )
        *types, result = (x.type(dynamic) for x in self.operands)
        count = len(types)
        lines, total = [], f"%e{count}"
        for p, (first, *rest) in enumerate(self.products):
            term = f"%e{first}"
            for i in rest:
                lines.append(f"%p{p}_{i} = arith.mulf {term}, %e{i} : f64")
                term = f"%p{p}_{i}"
            lines.append(f"%s{p} = arith.addf {total}, {term} : f64")
            total = f"%s{p}"
        return f"""
          %r = linalg.generic {{indexing_maps = [{maps}], iterator_types = [{kinds}]}}
              ins({", ".join(f"%a{i}" for i in range(count))} : {", ".join(types)})
              outs(%a{count} : {result}) {{
          ^bb0({", ".join(f"%e{i}: f64" for i in range(count + 1))}):
            {chr(10).join(lines)}
            linalg.yield {total} : f64
          }} -> {result}"""

    def program(self, dynamic=False):
        types = [x.type(dynamic) for x in self.operands]
        parameters = ", ".join(f"%a{i}: {kind}" for i, kind in enumerate(types))
        return f"""func.func @main({parameters}) -> {types[-1]} {{
          {self.generic(dynamic)}
          return %r : {types[-1]}
        }}"""

    def einsum(self, factors, subscripts):
        """Over all loops, also those that the (subscripts, array) `factors` lack."""
        sizes = {
            loop: size
            for x in self.operands
            for loop, size in zip(x.subscripts, x.data.shape, strict=True)
        }
        factors = [*factors, *((loop, np.ones(size)) for loop, size in sizes.items())]
        names, arrays = zip(*factors, strict=True)
        return np.einsum(f"{','.join(names)}->{subscripts}", *arrays)

    def evaluate(self, field="data"):
        return getattr(self.output, field) + sum(
            self.einsum(
                [(x.subscripts, getattr(x, field)) for x in self.pick(product)],
                self.output.subscripts,
            )
            for product in self.products
        )

    def pick(self, positions):
        return [self.inputs[i] for i in positions]

    def gradient(self, position, cotangent):
        x = self.operands[position]
        if x is self.output:
            return cotangent * x.stored
        [product] = (p for p in self.products if position in p)
        others = [(y.subscripts, y.data) for y in self.pick(product) if y is not x]
        factors = [*others, (self.output.subscripts, cotangent)]
        return self.einsum(factors, x.subscripts) * x.stored


def make_operand(random, subscripts, sizes, encoding=None, density=0.4):
    data = random.uniform(-2, 2, [sizes[loop] for loop in subscripts])
    if not encoding:
        return Operand(subscripts, np.asarray(data))
    listed = random.random(data.shape) < density
    listed.flat[random.integers(listed.size)] = density > 0
    return Operand(subscripts, data * listed, encoding, listed)


def draw_contraction(seed, plain=False):
    """With `plain`, it is one product with one sparse factor and a dense result."""
    random = np.random.default_rng(seed)
    names = "ijkl"[: random.integers(2, 5)]
    sizes = {loop: int(random.choice([2, 3, 4, 6])) for loop in names}

    def draw(loops, least, is_sparse, density=0.4):
        count = random.integers(least, min(len(loops), 3) + 1)
        subscripts = "".join(random.permutation(list(loops))[:count])
        shape = [sizes[loop] for loop in subscripts]
        encoding = draw_encoding(random, shape, plain) if is_sparse and count else None
        return make_operand(random, subscripts, sizes, encoding, density)

    inputs, products = [], []
    for _ in range(1 if plain or random.random() < 0.7 else 2):
        count = random.integers(1, 4)
        products.append(list(range(len(inputs), len(inputs) + count)))
        inputs += [
            draw(names, 1, i == 0 or (not plain and random.random() < 0.3))
            for i in range(count)
        ]
    loops = "".join(sorted({loop for x in inputs for loop in x.subscripts}))
    output = draw(
        loops, 0, not plain and random.random() < 0.5, random.choice([0, 0.2])
    )
    return Contraction(loops, inputs, products, output)
