"""Rulebooks as the arguments and results of calls."""

import numpy as np
import pytest
import sparsegrad
import torch

PROGRAM = """
#Voxels = #sparse_tensor.encoding<{map = (n, d, h, w, c) -> (n: compressed(nonunique),
    d: singleton(nonunique), h: singleton(nonunique), w: singleton, c: dense)}>
!x = tensor<?x?x?x?x1xf64, #Voxels>
!k = tensor<1x1x?x1x1xf64>
func.func @down(%x: !x, %k: !k) -> (!x, !sgrad.rulebook) {
  %y, %rules = sgrad.sparse_conv3d %x, %k {stride = array<i64: 1, 1, 2>}
      : (!x, !k) -> (!x, !sgrad.rulebook)
  return %y, %rules : !x, !sgrad.rulebook
}
func.func @up(%y: !x, %k: !k, %rules: !sgrad.rulebook) -> !x {
  %x = sgrad.sparse_conv_transpose3d %y, %k, %rules : (!x, !k, !sgrad.rulebook) -> !x
  return %x : !x
}
func.func @again(%x: !x, %k: !k, %rules: !sgrad.rulebook) -> (!sgrad.rulebook, !x) {
  %y = sgrad.rulebook_conv %x, %k, %rules : (!x, !k, !sgrad.rulebook) -> !x
  return %rules, %y : !sgrad.rulebook, !x
}"""
VALUES, KERNEL = np.array([[1.0], [2], [3]]), np.array([1.0, 10]).reshape(1, 1, 2, 1, 1)


def line(*cells):
    indices = [[0] * len(cells)] * 3 + [cells]
    return sparsegrad.Pattern.from_indices(indices, (1, 1, 1, 6))


@pytest.fixture(scope="module")
def layers():
    return sparsegrad.compile(PROGRAM)


def test_a_rulebook_outlives_its_call(layers):
    y, rules = layers.down(line(0, 1, 5).with_values(VALUES), KERNEL)
    assert isinstance(rules, sparsegrad.Rulebook)
    assert y.values.tolist() == [[21], [30]]
    rules, same = layers.again(line(0, 1, 5).with_values(VALUES), KERNEL, rules)
    assert same.values.tolist() == [[21], [30]]
    x = layers.up(y, KERNEL, rules)
    assert x.pattern.indices[3].tolist() == [0, 1, 5]
    assert x.values.tolist() == [[21], [210], [300]]


def test_a_rulebook_must_fit(layers):
    x = line(0, 1, 5).with_values(VALUES)
    _, rules = layers.down(x, KERNEL)
    with pytest.raises(sparsegrad.Error, match="not the rulebook's 3 input sites"):
        layers.again(line(0, 1, 4).with_values(VALUES), KERNEL, rules)
    with pytest.raises(sparsegrad.Error, match="is 1, but the rulebook's window has 2"):
        layers.again(x, KERNEL[:, :, :1], rules)
    with pytest.raises(TypeError, match=r"argument 2 .* expected a Rulebook"):
        layers.again(x, KERNEL, x)
    with pytest.raises(TypeError, match="argument 1 of @down"):
        layers.down(x, rules)


@pytest.mark.parametrize("mode", ["eager", "compiled"])
def test_gradients_pass_beside_a_rulebook(layers, mode):
    pattern = line(5, 0, 1)

    def there_and_back(values, kernel):
        y, rules = layers.down(pattern.with_values(values), kernel)
        return layers.up(y, kernel, rules).values

    arguments = [torch.tensor(array, requires_grad=True) for array in (VALUES, KERNEL)]
    if mode == "compiled":
        there_and_back = torch.compile(there_and_back, backend="aot_eager")
    else:
        assert torch.autograd.gradgradcheck(there_and_back, arguments)
    assert torch.autograd.gradcheck(there_and_back, arguments)
