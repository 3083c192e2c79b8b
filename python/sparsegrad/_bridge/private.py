"""The versions of PyTorch that SparseGrad runs on, and what it takes from them that
they do not promise to keep. A new version should need changes only here and in
`torch/_dynamo.py`.

Each name of the table is imported at its first use, since Dynamo takes seconds.
"""

import pkgutil
import warnings
from typing import Any

import torch

OLDEST = 2, 10
NEWEST_TESTED = 2, 16

_SHAPES = "torch.fx.experimental.symbolic_shapes"
_NAMES = {
    # Autograd
    "below_autograd": "torch._C:_AutoDispatchBelowAutograd",
    "get_data": "torch._C:_autograd._get_data_attr",
    "get_saving_hooks": "torch._C:_autograd._top_saved_tensors_default_hooks",
    "wants_all_gradients": "torch.autograd:_is_checkpoint_valid",
    # Transforms
    "add_old_batch": "torch:_add_batch_dim",
    "are_transforms_active": "torch._C:_are_functorch_transforms_active",
    "grad_and_value": "torch._functorch.eager_transforms:grad_and_value_impl",
    "has_old_batch": "torch._C:_functorch.is_legacy_batchedtensor",
    "is_wrapped": "torch._C:_functorch.is_functorch_wrapped_tensor",
    "is_wrapped_for_grad": "torch._C:_functorch.is_gradtrackingtensor",
    "remove_old_batch": "torch:_remove_batch_dim",
    "unwrap": "torch._C:_functorch.get_unwrapped",
    "without_interpreters": "torch._functorch.pyfunctorch:temporarily_clear_interpreter_stack",
    "without_transforms": "torch._C:_DisableFuncTorch",
    # Dispatch
    "DispatchMode": "torch.utils._python_dispatch:TorchDispatchMode",
    "FakeTensor": "torch._subclasses:FakeTensor",
    "FunctionalTensor": "torch._subclasses.functional_tensor:FunctionalTensor",
    "HigherOrderOperator": "torch._ops:HigherOrderOperator",
    "OpOverload": "torch._ops:OpOverload",
    "python_dispatcher": "torch._dispatch.python:enable_python_dispatcher",
    "pytree": "torch.utils._pytree",
    "without_modes": "torch.utils._python_dispatch:_disable_current_modes",
    # Tracing
    "assert_async": "torch:_assert_async",
    "BackendFailed": "torch._dynamo.exc:BackendCompilerFailed",
    "OptimizedModule": "torch._dynamo.eval_frame:OptimizedModule",
    "TraceAgain": "torch._dynamo.exc:TensorifyScalarRestartAnalysis",
    "core_decompositions": "torch._decomp:core_aten_decompositions",
    "disable_dynamo": "torch:_disable_dynamo",
    "dynamo": "torch._dynamo",
    "find_fake_mode": "torch._guards:detect_fake_mode",
    "find_tracing_context": "torch._guards:TracingContext.try_get",
    "fx_config": "torch.fx.experimental._config",
    "get_proxy_mode": "torch.fx.experimental.proxy_tensor:get_proxy_mode",
    "make_fx": "torch.fx.experimental.proxy_tensor:make_fx",
    "wrap_inline": "torch._dynamo.external_utils:wrap_inline",
    # Symbolic sizes
    "check": "torch:_check",
    "depends_on_data": f"{_SHAPES}:has_free_unbacked_symbols",
    "guard_scalar": f"{_SHAPES}:guard_scalar",
    "is_known": f"{_SHAPES}:statically_known_true",
    "rebind_sizes": f"{_SHAPES}:rebind_unbacked",
    "symbolic_sqrt": "torch:_sym_sqrt",
    # Memory
    "library_path": "torch._C:__file__",
    "take_over_tensor": "torch._C:_aoti.alloc_tensor_by_stealing_from_void_ptr",
}

# The modules of the functions with which Dynamo enters and leaves a transform.
TRANSFORM_MODULES = (
    "torch._C._functorch",
    "torch._functorch",
    "torch.autograd.forward_ad",
    "torch._C._autograd",
)


def __getattr__(name: str) -> Any:
    if name not in _NAMES:
        raise AttributeError(name)
    globals()[name] = pkgutil.resolve_name(_NAMES[name])
    return globals()[name]


def check_version(text: str) -> None:
    version = tuple(map(int, text.split(".")[:2]))
    if version < OLDEST:
        raise ImportError(
            f"SparseGrad needs PyTorch {OLDEST[0]}.{OLDEST[1]} or later, but this is {text}"
        )
    if version > NEWEST_TESTED:
        warnings.warn(
            f"SparseGrad has been tested with PyTorch up to {NEWEST_TESTED[0]}."
            f"{NEWEST_TESTED[1]}, but this is {text}. Compare a step with eager mode, "
            "or upgrade SparseGrad.",
            stacklevel=1,
        )


check_version(torch.__version__)


def get_version(tensor: torch.Tensor) -> int:
    """How often it has been changed in place."""
    return int(tensor._version)


def get_storage(tensor: torch.Tensor) -> int:
    """A number that aliases share, also where they have no memory."""
    return int(tensor.untyped_storage()._cdata)


def is_symbolic_zero(tensor: torch.Tensor) -> bool:
    return bool(tensor._is_zerotensor())


def get_base(tensor: torch.Tensor) -> torch.Tensor | None:
    return tensor._base


def list_saved(node: Any) -> list[Any]:
    """What a node of autograd's graph has saved, as its hook has packed it."""
    slots = [getattr(node, name) for name in dir(node) if name.startswith("_raw_saved")]
    flat = [x for slot in slots for x in (slot if type(slot) is tuple else [slot])]
    return [x.data for x in flat if x.unpack_hook]


def will_reach(node: Any) -> bool:
    """Whether the running backward pass needs the cotangent of that node."""
    try:
        return bool(torch._C._will_engine_execute_node(node))
    except RuntimeError:
        # It refuses a leaf whose gradient `autograd.grad` is to return.
        return True


def get_parameters(op: Any) -> list[Any]:
    """Those of an `OpOverload`, each with `name`, `default_value` and `alias_info`."""
    return list(op._schema.arguments)


def get_formula(number: Any) -> Any:
    """The SymPy expression of a symbolic number."""
    return number.node.expr


def get_hint(number: Any) -> Any:
    """Its value in the call that is being traced, or None if that depends on data."""
    return number.node.hint if hasattr(number, "node") else number


def estimate(size: Any) -> int:
    """Its hint, or else its value if all that depends on data is large."""
    if (hint := get_hint(size)) is not None:
        return int(hint)
    formula = get_formula(size)
    return int(formula.subs(dict.fromkeys(formula.free_symbols, 2**20)))


def create_unknown_size(fake: Any) -> Any:
    """Unlike `new_dynamic_size`, this does not have Dynamo end its graph."""
    size = fake.fake_mode.shape_env.create_unbacked_symint()
    torch._check(size >= 0)
    return size


def replace_batch_norm_on_unknown_sizes(normalize: Any) -> None:
    """Where a size depends on data, `normalize` stands in for `torch.batch_norm`, and for
    the check that `functional.batch_norm` makes before it."""
    functional: Any = torch.nn.functional
    op, verify = torch.ops.aten.batch_norm.default, functional._verify_batch_size
    key = torch._C.DispatchKey.CompositeImplicitAutograd

    def is_unknown(shape: Any) -> bool:
        return any(get_hint(size) is None for size in shape)

    def verify_any(shape: Any) -> None:
        if not is_unknown(shape):
            verify(shape)

    # Only tracers dispatch to it.
    def normalize_any(x: torch.Tensor, *rest: Any) -> Any:
        return normalize(x, *rest) if is_unknown(x.shape) else op._op_dk(key, x, *rest)

    vars(verify_any)["__prepare_scriptable__"] = lambda: verify
    functional._verify_batch_size = verify_any
    op.py_impl(key)(normalize_any)


def forget_inner_tensors(node: Any) -> None:
    """Its result was a subclass, and is now the tensor inside that."""
    inner = torch.fx.experimental.symbolic_shapes.InnerTensorKey
    paths = node.meta.get("unbacked_bindings") or {}
    for size, path in paths.items():
        paths[size] = tuple(key for key in path if not isinstance(key, inner))


def get_checkpoint_context(body: Any) -> Any:
    return body.meta.get("_checkpoint_context_fn")


def count_traces() -> int:
    """Of the function that Dynamo is compiling, this one included."""
    return int(torch._guards.CompileContext.current_compile_id().frame_compile_id) + 1


def copy_symbol(source: Any, target: Any) -> None:
    """A Python float that may vary comes as a fake tensor that remembers its symbol."""
    symbol = getattr(source, "item_memo", None)
    if get_hint(symbol) is not None:
        target.item_memo = symbol


def is_owned(x: Any) -> bool:
    """Whether Dynamo has found this input of a graph in a module."""
    is_marked = getattr(x, "_dynamo_static_input_type", None) is not None
    return isinstance(x, torch.nn.Parameter) or is_marked


def is_in_forward_mode() -> bool:
    return bool(torch.autograd.forward_ad._current_level >= 0)


def count_old_vmaps() -> int:
    """How deeply the vmap of `is_grads_batched` and `vectorize` is nested."""
    torch._C._vmapmode_increment_nesting()
    return int(torch._C._vmapmode_decrement_nesting())


_PROXY = torch._C._TorchDispatchModeKey.PROXY
_PRE_DISPATCH = torch._C.DispatchKey.PreDispatch


def is_making_graph() -> bool:
    """Whether `torch.export` or `make_fx` is tracing."""
    return bool(
        torch._C._dispatch_tls_is_dispatch_key_included(_PRE_DISPATCH)
        or (
            torch._C._len_torch_dispatch_stack() and torch._C._get_dispatch_mode(_PROXY)
        )
    )


def above_autograd() -> Any:
    """Under this, autograd records ATen's ops even inside the kernel of a custom op."""
    return torch._C._SetExcludeDispatchKeyGuard(
        torch._C.DispatchKey.AutogradFunctionality, False
    )


def list_functional_contexts() -> list[Any]:
    """Under these, changes in place of `FunctionalTensor`s are traced as pure ops."""
    from torch._subclasses.functional_tensor import FunctionalTensorMode

    keys = torch._C.DispatchKeySet(torch._C.DispatchKey.Functionalize)
    return [FunctionalTensorMode(), torch._C._ExcludeDispatchKeyGuard(keys)]
