"""From the graph that Dynamo captured to a forward graph of pure ATen ops."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import fx
from torch._dispatch.python import enable_python_dispatcher
from torch._subclasses.functional_tensor import FunctionalTensor, FunctionalTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.experimental.symbolic_shapes import PropagateUnbackedSymInts

from ._values import Unsupported


@dataclass
class Trace:
    module: fx.GraphModule
    # The module gives the graph's results, and then the new contents of these inputs.
    mutated: list[int]


def get_example(node: fx.Node) -> Any:
    return node.meta.get("example_value")


def needs_gradient(node: Any) -> bool:
    return isinstance(node, fx.Node) and getattr(
        get_example(node), "requires_grad", False
    )


class _Replay(PropagateUnbackedSymInts):
    """Runs a graph without autograd, and with a `detach` wherever it would stop."""

    def __init__(self, module: fx.GraphModule) -> None:
        super().__init__(module)
        self.records = torch.is_grad_enabled()
        self._detached: list[tuple[torch.Tensor, int]] = []

    def run_node(self, node: fx.Node) -> Any:
        if node.target is torch._C._set_grad_enabled:
            self.records = bool(node.args[0])
            return None
        reads_data = node.target is torch._C._autograd._get_data_attr
        detaches = reads_data or node.target in ("detach", torch.detach)
        if node.op == "output" or (self.records and not detaches):
            return super().run_node(node)

        attached = {n: self.env[n] for n in node.all_input_nodes if needs_gradient(n)}
        self._detached += [(x, x._version) for x in attached.values()]
        if reads_data:
            return self.env[node.all_input_nodes[0]].detach()
        self.env.update({n: x.detach() for n, x in attached.items()})
        result = super().run_node(node)
        self.env.update(attached)
        return result

    def changed_behind_autograd(self) -> bool:
        return any(x._version != version for x, version in self._detached)


def _unwrap(x: Any) -> Any:
    return x.from_functional() if isinstance(x, FunctionalTensor) else x


def _copy_fake(x: Any) -> Any:
    """Dynamo's fake tensors belong to another mode than the one it gives a backend."""
    if not torch.is_tensor(x):
        return x
    copy = torch.empty_strided(x.shape, x.stride(), dtype=x.dtype, device=x.device)
    # A Python float that may vary comes as a tensor that remembers its symbol.
    copy.item_memo = x.item_memo
    return copy


def trace(captured: fx.GraphModule) -> Trace:
    examples = [get_example(n) for n in captured.graph.find_nodes(op="placeholder")]
    replay = _Replay(captured)
    had_autograd = replay.records
    mutated: list[int] = []

    def run(*arguments: Any) -> list[Any]:
        with (
            FunctionalTensorMode(),
            torch._C._ExcludeDispatchKeyGuard(
                torch._C.DispatchKeySet(torch._C.DispatchKey.Functionalize)
            ),
        ):
            wrapped = [
                FunctionalTensor.to_functional(x) if torch.is_tensor(x) else x
                for x in arguments
            ]
            results = [_unwrap(x) for x in replay.run(*wrapped)]
            for k, (before, after) in enumerate(
                zip(arguments, map(_unwrap, wrapped), strict=True)
            ):
                if after is not before:
                    mutated.append(k)
                    results.append(after)
            return results

    mode = torch._guards.detect_fake_mode()
    with (
        torch.no_grad(),
        mode,
        enable_python_dispatcher(),
        fx.traceback.preserve_node_meta(),
    ):
        try:
            module = make_fx(run)(*map(_copy_fake, examples))
        except RuntimeError as error:
            cause = str(error).partition("\n")[0]
            raise Unsupported(f"tracing its ATen ops failed: {cause}") from error
    if had_autograd and replay.changed_behind_autograd():
        raise Unsupported("it changes a tensor in place where autograd does not see it")
    if replay.records != had_autograd:
        raise Unsupported("it leaves autograd switched on or off")
    module.graph.eliminate_dead_code()
    return Trace(module, mutated)
