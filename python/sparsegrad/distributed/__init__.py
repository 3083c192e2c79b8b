"""Trains one graph over the processes of `torch.distributed`."""

from .._bridge import private  # noqa: F401 (refuses a PyTorch that is too old)
from ._batch_norm import BatchNorm, convert_batch_norm
from ._files import load, save
from ._part import Exchange, Part
from ._partition import Partition, partition, split

__all__ = [
    "BatchNorm",
    "Exchange",
    "Part",
    "Partition",
    "convert_batch_norm",
    "load",
    "partition",
    "save",
    "split",
]
