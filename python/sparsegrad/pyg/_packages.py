"""The packages `pyg_lib` and `torch_cluster`, which exist only in `sys.modules`.

PyG turns on each feature for which it finds a function, so a package holds only
what is implemented here. PyG keeps its own code for the rest, such as softmax.
"""

import sys
from collections.abc import Callable
from importlib import import_module, metadata, util
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, NoReturn, TypeVar

import torch

_Function = TypeVar("_Function", bound=Callable[..., Any])


class Package:
    """Collects the functions and operators of one package, until it is installed."""

    def __init__(self, name: str, namespace: str, *submodules: str) -> None:
        self.name, self._namespace = name, namespace
        self._modules = {"": self._create(name)}
        for part in submodules:
            self._modules[part] = self._create(f"{name}.{part}")
            setattr(self._modules[""], part, self._modules[part])
        self._operators: dict[str, Callable[..., Any]] = {}

    @staticmethod
    def _create(name: str) -> ModuleType:
        spec = ModuleSpec(name, None, origin="sparsegrad.pyg", is_package=True)
        return util.module_from_spec(spec)

    def function(
        self, submodule: str = "", name: str | None = None
    ) -> Callable[[_Function], _Function]:
        """A decorator that puts a function into the package, or into a submodule."""

        def add(function: _Function) -> _Function:
            setattr(self._modules[submodule], name or function.__name__, function)
            return function

        return add

    def operator(self, schema: str) -> Callable[[_Function], _Function]:
        """A decorator that makes a function an operator in `torch.ops`.

        PyTorch traces through it, and leaves out the arguments that have their
        defaults, so the function must repeat the defaults of `schema`.
        """

        def add(function: _Function) -> _Function:
            self._operators[schema] = function
            return function

        return add

    def install(self) -> None:
        # The operators last as long as this object does.
        self._library = torch.library.Library(self._namespace, "FRAGMENT")
        for schema, function in self._operators.items():
            name = self._library.define(schema)
            self._library.impl(name, function, "CompositeImplicitAutograd")
        sys.modules.update({each.__name__: each for each in self._modules.values()})


PYG_LIB = Package("pyg_lib", "pyg", "ops", "sampler")
TORCH_CLUSTER = Package("torch_cluster", "torch_cluster")


@TORCH_CLUSTER.function()
def graclus_cluster(*args: Any, **named: Any) -> NoReturn:
    """Not implemented, but PyG 2.7 expects all of this package or none."""
    raise ImportError("sparsegrad.pyg has no graclus_cluster; install torch_cluster")


def _uses_torch_cluster() -> bool:
    """From 2.8 on, PyG ignores that package, and warns if it finds one."""
    try:
        major, minor = metadata.version("torch_geometric").split(".")[:2]
    except metadata.PackageNotFoundError:
        return True
    return (int(major), int(minor)) < (2, 8)


def install() -> None:
    """Supplies the packages that PyG will look for and would not find."""
    wanted = [PYG_LIB, TORCH_CLUSTER] if _uses_torch_cluster() else [PYG_LIB]
    missing = [package for package in wanted if util.find_spec(package.name) is None]
    if missing and "torch_geometric" in sys.modules:
        names = " and ".join(package.name for package in missing)
        raise ImportError(
            "sparsegrad.pyg must be imported before torch_geometric, which has already "
            f"looked for {names}. Move the import up; in a notebook, restart the kernel."
        )
    for package in missing:
        package.install()
    if missing == wanted == [PYG_LIB]:
        import_module("._batches", __package__)
