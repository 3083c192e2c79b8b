"""Shape ops, integers and windows on sparse tensors, beside NumPy and the sparsifier."""

import os

import numpy as np
import pytest
from contractions import draw_contraction, draw_encoding
from harness import Draw, Tensor, assert_close, refusal, run
from programs import devices, main
from stock import get_stored, run_stock

TRIALS = int(os.environ.get("SGRAD_TRIALS", 2))


class Form:
    """One op, on tensors of random layouts. With `plain`, upstream takes them."""

    def __init__(self, seed, plain=False):
        self.random, self.plain = np.random.default_rng(seed), plain
        self.dynamic = not plain and seed % 2
        self.parameters, self.inputs, self.masks = [], [], []

    def draw_shape(self, rank):
        return [int(size) for size in self.random.choice([2, 3, 4, 6], rank)]

    def draw_type(self, shape, is_sparse, dynamic=False):
        encoding = None
        if is_sparse:
            encoding = draw_encoding(self.random, shape, self.plain, self.plain)
        sizes = "".join("?x" if dynamic else f"{size}x" for size in shape)
        return f"tensor<{sizes}f64{f', {encoding}' * is_sparse}>", encoding

    def add_input(self, shape, is_sparse=True, dynamic=False):
        kind, encoding = self.draw_type(shape, is_sparse, dynamic)
        mask = self.random.random(shape) < 0.4
        data = self.random.uniform(1, 2, shape) * (mask if is_sparse else 1)
        self.inputs.append(Tensor(data, "coo", mask) if is_sparse else Tensor(data))
        self.masks.append(encoding.close(mask) if is_sparse else data != 0)
        self.parameters.append(f"%a{len(self.parameters)}: {kind}")
        return kind

    def finish(self, op, function, is_sparse=None, dynamic=False):
        """`op` has RESULT for its type, and `function` is what it computes."""
        self.expected = function(*(x.data for x in self.inputs))
        if is_sparse is None:
            is_sparse = self.random.random() < 0.7
        kind, encoding = self.draw_type(self.expected.shape, is_sparse, dynamic)
        self.stored = encoding and encoding.close(function(*self.masks) != 0)
        self.program = f"""func.func @main({", ".join(self.parameters)}) -> {kind} {{
            %zero = arith.constant 0.0 : f64
            {op.replace("RESULT", kind)}
            return %r : {kind}
        }}"""
        return self

    def collapse(self):
        shape = self.draw_shape(3)
        kind = self.add_input(shape, dynamic=self.dynamic)
        return self.finish(
            f"%r = tensor.collapse_shape %a0 [[0], [1, 2]] : {kind} into RESULT",
            lambda x: x.reshape(shape[0], -1),
            dynamic=self.dynamic,
        )

    def expand(self):
        a, b, c = self.draw_shape(3)
        kind = self.add_input([a * b, c])
        return self.finish(
            f"%r = tensor.expand_shape %a0 [[0, 1], [2]] output_shape [{a}, {b}, {c}] : {kind} into RESULT",
            lambda x: x.reshape(a, b, c),
        )

    def reshape(self):
        shape = self.draw_shape(2)
        kind = self.add_input(shape, dynamic=self.dynamic)
        return self.finish(
            f"""%shape = arith.constant dense<{shape[::-1]}> : tensor<2xindex>
            %r = tensor.reshape %a0(%shape) : ({kind}, tensor<2xindex>) -> RESULT""",
            lambda x: x.reshape(shape[::-1]),
            is_sparse=self.plain or None,
            dynamic=self.dynamic,
        )

    def concatenate(self):
        shape, dim, kinds = self.draw_shape(2), self.random.integers(2), []
        for i in range(3):
            shape[dim] = self.draw_shape(1)[0]
            kinds.append(self.add_input(shape, i == 0 or self.random.random() < 0.7))
        return self.finish(
            f"""%r = sparse_tensor.concatenate %a0, %a1, %a2 {{dimension = {dim} : index}}
                : {", ".join(kinds)} to RESULT""",
            lambda *parts: np.concatenate(parts, dim),
        )

    def pad(self):
        kind = self.add_input(self.draw_shape(2), dynamic=self.dynamic)
        low, high = self.random.integers(3, size=(2, 2)).tolist()
        border = self.random.choice([0.0, 0.0, 0.5])
        self.finish(
            f"""%border = arith.constant {border} : f64
            %r = tensor.pad %a0 low{low} high{high} {{
            ^bb0(%i: index, %j: index):
              tensor.yield %border : f64
            }} : {kind} to RESULT""",
            lambda x: np.pad(
                x * 1.0, [*zip(low, high, strict=True)], constant_values=border
            ),
            is_sparse=True if not border else None,
            dynamic=self.dynamic,
        )
        if border and self.stored is not None:
            self.stored = np.ones_like(self.stored)
        return self

    def slice(self):
        kind = self.add_input([6, 12], dynamic=self.dynamic)
        (i, j), (p, q) = self.random.integers(2, size=2), self.random.integers(1, 4, 2)
        return self.finish(
            f"%r = tensor.extract_slice %a0[{i}, {j}] [2, 4] [{p}, {q}] : {kind} to RESULT",
            lambda x: x[i::p, j::q][:2, :4],
        )

    def window(self):
        """A convolution, with strides and dilations."""
        strides, dilations = self.random.integers(1, 3, (2, 2))
        sizes, taps = self.draw_shape(2), self.random.integers(1, 4, 2).tolist()
        spans = (np.array(sizes) - 1) * strides + (np.array(taps) - 1) * dilations + 1
        image = self.add_input(spans.tolist(), dynamic=self.dynamic)
        window = self.add_input(taps, not self.plain and self.random.random() < 0.3)
        (p, q), (d, e) = strides, dilations

        def convolve(x, w):
            shifted = (
                x[k * d :: p, m * e :: q][: sizes[0], : sizes[1]] * w[k, m]
                for k, m in np.ndindex(*taps)
            )
            return sum(part * 1.0 for part in shifted)

        return self.finish(
            f"""%none = tensor.empty() : RESULT
            %zeros = linalg.fill ins(%zero : f64) outs(%none : RESULT) -> RESULT
            %r = linalg.generic {{
                indexing_maps = [affine_map<(i, j, k, m) -> (i * {p} + k * {d}, j * {q} + m * {e})>,
                    affine_map<(i, j, k, m) -> (k, m)>, affine_map<(i, j, k, m) -> (i, j)>],
                iterator_types = ["parallel", "parallel", "reduction", "reduction"]}}
                ins(%a0, %a1 : {image}, {window}) outs(%zeros : RESULT) {{
            ^bb0(%x: f64, %w: f64, %sum: f64):
              %term = arith.mulf %x, %w : f64
              %next = arith.addf %sum, %term : f64
              linalg.yield %next : f64
            }} -> RESULT""",
            convolve,
            is_sparse=False if self.plain else None,
        )


FORMS = ["collapse", "expand", "reshape", "concatenate", "pad", "slice", "window"]


def check_form(name, seed, cuda=False):
    form = getattr(Form(seed), name)()
    result = run(form.program, form.inputs, "--check-grad", cuda=cuda)
    assert result.stdout.count("agrees") == len(form.inputs) and not result.stderr
    assert_close(result["result0"], form.expected, 1e-12)
    if form.stored is not None:
        np.testing.assert_array_equal(
            get_stored(result.outputs["result0"]), form.stored
        )


@pytest.mark.parametrize("seed", range(3 * TRIALS))
@pytest.mark.parametrize("name", FORMS)
def test_a_form(name, seed):
    check_form(name, seed)


@devices
@pytest.mark.parametrize("name", FORMS)
def test_a_form_on_each_device(name, cuda):
    check_form(name, 1000, cuda)


@pytest.mark.parametrize("seed", range(TRIALS))
@pytest.mark.parametrize("name", ["collapse", "expand", "reshape", "concatenate"])
def test_a_form_agrees_with_the_sparsifier(name, seed):
    form = getattr(Form(seed, plain=True), name)()
    theirs = run_stock(form.program, form.inputs)
    assert_close(run(form.program, form.inputs)["result0"], theirs["result0"], 1e-12)


SLICED = """
#Slice = #sparse_tensor.encoding<{map = (i: #sparse_tensor<slice(1, 3, 2)>, j: #sparse_tensor<slice(0, 4, 1)>)
    -> (i: dense, j: compressed)}>
#Rows = #sparse_tensor.encoding<{map = (i, j) -> (i: dense, j: compressed)}>
func.func @main(%a: tensor<7x5xf64, #Rows>, %x: tensor<4x2xf64>, %y: tensor<3x2xf64>) -> tensor<3x2xf64> {
  %part = tensor.extract_slice %a[1, 0] [3, 4] [2, 1] : tensor<7x5xf64, #Rows> to tensor<3x4xf64, #Slice>
  %r = linalg.matmul ins(%part, %x : tensor<3x4xf64, #Slice>, tensor<4x2xf64>)
      outs(%y : tensor<3x2xf64>) -> tensor<3x2xf64>
  return %r : tensor<3x2xf64>
}"""


def test_a_slice_with_an_encoding_of_its_own_agrees_with_the_sparsifier():
    draw = Draw(0)
    inputs = [draw.sparse("csr", 7, 5), draw.dense(4, 2), draw.dense(3, 2)]
    ours = run(SLICED, inputs, "--check-grad")
    assert ours.stdout.count("agrees") == 3
    theirs = run_stock(SLICED, inputs, ["sparsifier=enable-runtime-library=false"])
    assert_close(ours["result0"], theirs["result0"], 1e-12)


def test_a_slice_outside_a_sparse_tensor_is_refused():
    body = "%r = tensor.extract_slice %a[%c1, 0] [%c2, %c2] [1, 1] : !a to !a\n%r"
    assert "is outside [0, 2)" in refusal(main("(%a: !a) -> !a", body), [np.eye(2)])


def with_integers(case, element):
    """Booleans multiply by `and` and add by `or`."""
    for x in case.operands:
        x.data = np.round(30 * x.data).astype(np.int64)
        x.data = x.data % 2 if element == "i1" else x.data
    steps = ("andi", "ori") if element == "i1" else ("muli", "addi")
    program = case.program().replace("mulf", steps[0]).replace("addf", steps[1])
    return program.replace("f64", element)


@pytest.mark.parametrize("seed", range(8 * TRIALS))
@devices
def test_a_random_contraction_of_integers(seed, cuda):
    dtypes = {
        "i1": bool,
        "i8": np.int8,
        "i16": np.int16,
        "i32": np.int32,
        "i64": np.int64,
    }
    case, element = draw_contraction(seed), list(dtypes)[seed % 5]
    program = with_integers(case, element)
    result = run(program, [x.as_input() for x in case.operands], cuda=cuda)
    assert not result.stderr
    expected = case.evaluate().astype(np.int64).astype(dtypes[element])
    np.testing.assert_array_equal(result["result0"], expected)


@pytest.mark.parametrize("seed", range(3 * TRIALS))
def test_a_random_contraction_of_integers_agrees_with_the_sparsifier(seed):
    case = draw_contraction(seed, plain=True)
    program = with_integers(case, "i32")
    inputs = [x.as_input() for x in case.operands]
    np.testing.assert_array_equal(
        run(program, inputs)["result0"], run_stock(program, inputs)["result0"]
    )


@devices
def test_a_boolean_mask_passes_a_gradient_on(cuda):
    body = """%values = sgrad.values %a : (!a) -> !v
        %signs = arith.fptosi %values : !v to tensor<?xi1>
        %mask = sgrad.with_values %a, %signs : (!a, tensor<?xi1>) -> tensor<?x?xi1, #CSR>
        %r = sgrad.mask_as %x, %mask : (!m, tensor<?x?xi1, #CSR>) -> !a
        %r"""
    draw = Draw(1)
    a, x = draw.sparse("csr", 4, 5), draw.dense(4, 5)
    result = run(
        main("(%a: !a, %x: !m) -> !a", body), [a, x], "--check-grad", cuda=cuda
    )
    assert result.stdout.count("agrees") == 2
    assert_close(result["result0"], x.data * a.mask, 0)


@devices
def test_a_conversion_changes_the_element_type(cuda):
    program = main(
        "(%a: !a) -> tensor<?x?xi32, #CSC>",
        "%r = sparse_tensor.convert %a : !a to tensor<?x?xi32, #CSC>\n%r",
    )
    result = run(program, [np.array([[0, 2.5], [-0.5, 0]])], cuda=cuda)
    assert result["result0"].tolist() == [[0, 2], [0, 0]]
    assert result.outputs["result0"].mask.sum() == 2
