"""The training loop of an exported model whose `@main` gives a loss."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from textwrap import indent

from .._values import Shape, format_type

_ADAM = """
// One step of Adam on a flattened weight, with PyTorch's default settings.
func.func private @adam_{f}(%w: {v}, %g: {v}, %mean: {v}, %square: {v}, %step: i64, %rate: f64) -> ({v}, {v}, {v}) {{
  %one = arith.constant 1.0 : {f}
  %beta1 = arith.constant 0.9 : {f}
  %beta2 = arith.constant 0.999 : {f}
  %rest1 = arith.constant 0.1 : {f}
  %rest2 = arith.constant 0.001 : {f}
  %epsilon = arith.constant 1.0e-8 : {f}
  %done = arith.sitofp %step : i64 to {f}
  %count = arith.addf %done, %one : {f}
  %decay1 = math.powf %beta1, %count : {f}
  %decay2 = math.powf %beta2, %count : {f}
  %bias1 = arith.subf %one, %decay1 : {f}
  %bias2 = arith.subf %one, %decay2 : {f}
  %speed = {rate}
  %next:3 = linalg.generic {{indexing_maps = [{maps}], iterator_types = ["parallel"]}}
      ins(%g : {v}) outs(%w, %mean, %square : {v}, {v}, {v}) {{
  ^bb0(%gradient: {f}, %weight: {f}, %m: {f}, %s: {f}):
    %old_m = arith.mulf %beta1, %m : {f}
    %new_m = math.fma %rest1, %gradient, %old_m : {f}
    %squared = arith.mulf %gradient, %gradient : {f}
    %old_s = arith.mulf %beta2, %s : {f}
    %new_s = math.fma %rest2, %squared, %old_s : {f}
    %direction = arith.divf %new_m, %bias1 : {f}
    %variance = arith.divf %new_s, %bias2 : {f}
    %deviation = math.sqrt %variance : {f}
    %divisor = arith.addf %deviation, %epsilon : {f}
    %ratio = arith.divf %direction, %divisor : {f}
    %change = arith.mulf %speed, %ratio : {f}
    %moved = arith.subf %weight, %change : {f}
    linalg.yield %moved, %new_m, %new_s : {f}, {f}, {f}
  }} -> ({v}, {v}, {v})
  return %next#0, %next#1, %next#2 : {v}, {v}, {v}
}}
"""


@dataclass
class Variable:
    """A parameter of `@main`. Its name holds only letters, digits, `_` and `.`."""

    name: str
    shape: Shape | None
    element: str
    is_weight: bool

    @property
    def type(self) -> str:
        return format_type(self.shape, self.element)

    @property
    def flat(self) -> str:
        return format_type([None], self.element)

    @property
    def attributes(self) -> str:
        return f'{{sgrad.name = "{self.name}"}}'


def _join(items: Iterable[object]) -> str:
    return ", ".join(map(str, items))


def _write_adam(element: str) -> str:
    if element not in ("f32", "f64"):
        raise ValueError(
            f"a weight is {element}, which is too coarse for Adam's steps; keep the "
            "weights in f32, and use autocast"
        )
    rate = (
        "arith.truncf %rate : f64 to f32"
        if element == "f32"
        else "arith.mulf %rate, %one : f64"
    )
    maps = _join(["affine_map<(i) -> (i)>"] * 4)
    return _ADAM.format(f=element, v=format_type([None], element), rate=rate, maps=maps)


def write_training(
    variables: list[Variable], result_types: list[str], result_names: list[str]
) -> str:
    """`@train`, which takes `@main`'s parameters, a number of steps and a learning rate.
    It gives the last loss, and the weights and buffers under their own names."""
    loss = result_types[0]
    weights = [v for v in variables if v.is_weight]
    buffers = [v for v in variables if v.name in result_names and not v.is_weight]
    before = [f"%none = arith.constant dense<0.0> : {loss}"]
    # For each value that the loop carries: its name, first value, next value and type.
    carried = [("%loss", "%none", "%out#0", loss)]
    carried += [
        (
            f"%now.{v.name}",
            f"%in.{v.name}",
            f"%out#{result_names.index(v.name)}",
            v.type,
        )
        for v in buffers
    ]
    carried += [
        (f"%now.{v.name}", f"%in.{v.name}", f"%next.{v.name}", v.type) for v in weights
    ]
    kept = [loss, *(v.type for v in buffers + weights)]

    current = {
        v.name: f"%{'now' if v in buffers + weights else 'in'}.{v.name}"
        for v in variables
    }
    body = []
    if "seed" in current:
        body.append("%seed = sgrad.fold_seed %in.seed, %step : (i64, i64) -> i64")
        current["seed"] = "%seed"
    body.append(
        f"%out:{len(result_types) + len(weights)} = sgrad.value_and_grad @main({_join(current.values())})"
        f" {{wrt = array<i64: {_join(map(variables.index, weights))}>}}"
        f" : ({_join(v.type for v in variables)}) -> ({_join([*result_types, *(v.type for v in weights)])})"
    )
    for k, v in enumerate(weights, len(result_types)):
        name, flat = v.name, v.flat
        before += [
            f"%size.{name} = arith.constant {math.prod(n or 0 for n in v.shape or ())} : index",
            f"%flat.{name} = sgrad.reshape %in.{name}, %size.{name} : ({v.type}, index) -> {flat}",
            f"%zeros.{name} = sgrad.zeros_like %flat.{name} : ({flat}) -> {flat}",
        ]
        carried += [
            (f"%{moment}.{name}", f"%zeros.{name}", f"%adam.{name}#{j}", flat)
            for j, moment in enumerate(("mean", "square"), 1)
        ]
        body += [
            f"%w.{name} = sgrad.reshape %now.{name}, %size.{name} : ({v.type}, index) -> {flat}",
            f"%g.{name} = sgrad.reshape %out#{k}, %size.{name} : ({v.type}, index) -> {flat}",
            f"%adam.{name}:3 = func.call @adam_{v.element}(%w.{name}, %g.{name}, %mean.{name}, %square.{name}, %step, %rate)"
            f" : ({_join([flat] * 4)}, i64, f64) -> ({_join([flat] * 3)})",
            f"%next.{name} = sgrad.reshape %adam.{name}#0 : ({flat}) -> {v.type}",
        ]

    types = _join(item[3] for item in carried)
    parameters = _join(f"%in.{v.name}: {v.type} {v.attributes}" for v in variables)
    results = _join(
        [
            f'{loss} {{sgrad.name = "loss"}}',
            *(f"{v.type} {v.attributes}" for v in buffers + weights),
        ]
    )
    lines = [
        "%first = arith.constant 0 : i64",
        "%one = arith.constant 1 : i64",
        *before,
        f"%last:{len(carried)} = scf.for %step = %first to %steps step %one",
        f"    iter_args({_join(f'{item[0]} = {item[1]}' for item in carried)})",
        f"    -> ({types}) : i64 {{",
        *(f"  {line}" for line in body),
        f"  scf.yield {_join(item[2] for item in carried)} : {types}",
        "}",
        f"return {_join(f'%last#{k}' for k in range(len(kept)))} : {_join(kept)}",
    ]
    text = "".join(map(_write_adam, sorted({v.element for v in weights})))
    text += (
        f"\nfunc.func @train({parameters}, %steps: i64, %rate: f64) -> ({results}) {{\n"
    )
    return indent(text + indent("\n".join(lines), "  ") + "\n}\n", "  ")
