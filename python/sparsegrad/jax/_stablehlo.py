"""From StableHLO to upstream dialects, with the passes that come with jaxlib."""

from collections.abc import Callable
from typing import Any

from jaxlib.mlir import ir, passmanager
from jaxlib.mlir.dialects import arith, scf, stablehlo

stablehlo.register_stablehlo_passes()

_PIPELINE = """builtin.module(
    func.func(stablehlo-legalize-composite-to-call, chlo-legalize-to-stablehlo),
    stablehlo-legalize-to-linalg, canonicalize, cse, symbol-dce)"""


def _list_ops(module: Any) -> list[Any]:
    """Inner ops come first."""
    ops = []

    def visit(op: Any) -> Any:
        ops.append(op)
        return ir.WalkResult.ADVANCE

    module.operation.walk(visit)
    return ops


def _extract(tensor: Any) -> Any:
    element = ir.RankedTensorType(tensor.type).element_type
    return ir.Operation.create("tensor.extract", [element], [tensor]).result


def _move_body(source: Any, target: Any) -> Any:
    """Gives the moved block, which now ends in an `scf.yield`."""
    source.blocks[0].append_to(target)
    block = target.blocks[0]
    end = block.operations[len(block.operations) - 1]
    with ir.InsertionPoint(end):
        scf.YieldOp(list(end.operands))
    end.erase()
    return block


def _convert_while(op: Any) -> Any:
    loop = scf.WhileOp([result.type for result in op.results], list(op.operands))
    test = _move_body(op.regions[0], loop.before)
    _move_body(op.regions[1], loop.after)
    end = test.operations[len(test.operations) - 1]
    with ir.InsertionPoint(end):
        scf.ConditionOp(_extract(end.operands[0]), list(test.arguments))
    end.erase()
    return loop


def _convert_case(op: Any) -> Any:
    """The last branch is the default, which comes first in `scf`."""
    *cases, default = op.regions
    switch = ir.Operation.create(
        "scf.index_switch",
        [result.type for result in op.results],
        [arith.index_cast(ir.IndexType.get(), _extract(op.operands[0]))],
        {"cases": ir.DenseI64ArrayAttr.get(list(range(len(cases))))},
        regions=len(op.regions),
    )
    for source, target in zip([default, *cases], switch.regions, strict=True):
        _move_body(source, target)
    return switch


def _convert_concatenate(op: Any) -> Any:
    """The pass would give a loop with a branch for each element."""
    attributes = {"dim": op.attributes["dimension"]}
    return ir.Operation.create(
        "sgrad.concat", [op.result.type], list(op.operands), attributes
    )


def _replace_all(module: Any, name: str, convert: Callable[[Any], Any]) -> None:
    for op in [op for op in _list_ops(module) if op.name == name]:
        with op.location, ir.InsertionPoint(op):
            replacement = convert(op)
        for old, new in zip(op.results, replacement.results, strict=True):
            old.replace_all_uses_with(new)
        op.erase()


def convert_to_linalg(module: Any) -> str:
    with module.context:
        module.context.allow_unregistered_dialects = True
        _replace_all(module, "stablehlo.concatenate", _convert_concatenate)
        passmanager.PassManager.parse(_PIPELINE).run(module.operation)
        _replace_all(module, "stablehlo.while", _convert_while)
        _replace_all(module, "stablehlo.case", _convert_case)
        for op in _list_ops(module):
            if op.name.startswith(("stablehlo.", "chlo.", "builtin.unrealized")):
                raise NotImplementedError(_describe_leftover(op))
        return str(module)


def _describe_leftover(op: Any) -> str:
    if op.name.startswith("builtin."):
        return "SparseGrad has no unsigned integers, which `jax.random` uses too"
    # This return is of the op that is at fault.
    op = op.parent if op.name == "stablehlo.return" else op
    return f"SparseGrad cannot take '{op.name}', at {op.location}"
