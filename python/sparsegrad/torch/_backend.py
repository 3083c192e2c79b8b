"""The torch.compile backend, and the settings that Dynamo gets with it."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from torch import fx

from .._bridge import private, routines
from .._native import Error
from ._captured import guesses_a_rank
from ._division import Compilation, compile_captured
from ._dynamo import mark_as_ours

# A function is traced this often with its floats as constants, which is enough for
# training, evaluation and `no_grad`. After that they are taken to change.
_TRACES_WITH_FIXED_FLOATS = 3


def read_options(options: dict[str, Any] | None) -> bool:
    """Whether an op may fall back to PyTorch."""
    options = dict(options or {})
    may_fall_back = options.pop("fallback", True)
    if options:
        raise ValueError(f"the only option is 'fallback', but got {list(options)}")
    return bool(may_fall_back)


def backend(
    captured: fx.GraphModule,
    inputs: Sequence[Any],
    *,
    mode: str | None = None,
    options: dict[str, Any] | None = None,
) -> Callable[..., Any]:
    """For `torch.compile(model, backend="sparsegrad")`.

    An op that cannot be compiled runs in PyTorch, with a warning. With
    `options={"fallback": False}` it is an error. With `mode="reduce-overhead"`, steps
    that repeat on a GPU run as CUDA graphs. Other modes make no difference.
    """
    may_fall_back = read_options(options)
    compilation = Compilation()
    function = compile_captured(captured, inputs, compilation)
    for part in compilation.parts:
        routines.watch(part.callee, part.seed, mode == "reduce-overhead")
    if compilation.fallbacks and not may_fall_back:
        raise Error("\n".join(dict.fromkeys(map(str, compilation.fallbacks))))
    for fallback in {
        each.op: each for each in reversed(compilation.fallbacks)
    }.values():
        warnings.warn(f"SparseGrad: {fallback}", stacklevel=1)
    return function


mark_as_ours(backend)


class _WithSettings:
    """A backend under which Dynamo traces sizes that depend on data, such as the
    number of edges that are no self loops, instead of ending its graph there.

    Models whose backends are equal share what was compiled.
    """

    num_made = 0

    def __init__(
        self, function: Callable[..., Any], named: dict[str, Any], *flags: bool | None
    ) -> None:
        self._function, self._named, self._flags = function, named, flags
        self._fixes_floats = True
        self.__name__ = "sparsegrad"
        mark_as_ours(self)
        self.backend_ctx_ctor = self._patch_settings
        _WithSettings.num_made += 1

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _WithSettings) and (
            (self._function, self._named, self._flags)
            == (other._function, other._named, other._flags)
        )

    def __hash__(self) -> int:
        return hash(self._flags)

    def __call__(self, captured: fx.GraphModule, inputs: Sequence[Any]) -> Any:
        config, (fullgraph, _) = private.dynamo.config, self._flags
        if not fullgraph and config.capture_scalar_outputs and guesses_a_rank(captured):
            # For the rest of this call, a size that depends on data ends the graph.
            config.capture_dynamic_output_shape_ops = False
            config.capture_scalar_outputs = False
            raise private.TraceAgain
        if private.count_traces() >= _TRACES_WITH_FIXED_FLOATS:
            self._fixes_floats = False
        return self._function(captured, inputs, **self._named)

    @contextmanager
    def _patch_settings(self) -> Iterator[None]:
        config = private.dynamo.config
        with (
            config.patch(
                capture_dynamic_output_shape_ops=True,
                capture_scalar_outputs=True,
                specialize_float=self._fixes_floats,
                # Dynamo counts by the code, which models of other widths share.
                recompile_limit=config.recompile_limit * max(self.num_made, 1),
            ),
            # Sizes that are equal in the first call need not stay so.
            private.fx_config.patch(use_duck_shape=False),
        ):
            yield


def optimize(
    model: Any,
    function: Callable[..., Any],
    named: dict[str, Any],
    fullgraph: bool,
    dynamic: bool | None = True,
) -> Any:
    """`torch.compile` with the settings for graphs, and with the backend `function`,
    which gets the keywords `named`."""
    with_settings = _WithSettings(function, named, fullgraph, dynamic)
    return private.dynamo.optimize(with_settings, nopython=fullgraph, dynamic=dynamic)(
        model
    )


def call_afresh(
    model: Any,
    function: Callable[..., Any],
    fullgraph: bool,
    /,
    *args: Any,
    **named: Any,
) -> Any:
    """One call under `optimize`, which leaves no entry in the model's own cache."""

    def call(*args: Any, **named: Any) -> Any:
        return model(*args, **named)

    call.__code__ = call.__code__.replace()
    return optimize(call, function, {}, fullgraph)(*args, **named)
