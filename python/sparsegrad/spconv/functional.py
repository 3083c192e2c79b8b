"""Functions of sparse tensors."""

import torch

from .core import SparseConvTensor


def sparse_add(*tensors: SparseConvTensor) -> SparseConvTensor:
    """The sum over the union of the tensors' sites, which it lists sorted."""
    if not tensors:
        raise TypeError("sparse_add needs at least one tensor")
    first = tensors[0]
    for x in tensors:
        x._check_sites()
        shapes = [(y._grid, y.features.shape[1]) for y in (first, x)]
        if shapes[0] != shapes[1]:
            raise ValueError(
                "sparse_add needs one grid and number of channels, but got "
                f"{shapes[0]} and {shapes[1]}"
            )
    if first.batch_size * first.spatial_size > 2**63:
        raise ValueError(f"the grid {first._grid} has more than 2^63 cells")

    listed = SparseConvTensor(
        torch.cat([x.features for x in tensors]),
        torch.cat([x.indices for x in tensors]),
        first.spatial_shape,
        first.batch_size,
    )
    keys = listed.indices[:, 0].long() * listed.spatial_size + listed._number_cells()
    keys, rows = keys.unique(return_inverse=True)
    features = listed.features.new_zeros((keys.shape[0], listed.features.shape[1]))
    indices = listed.indices.new_zeros((keys.shape[0], listed.indices.shape[1]))
    # Every key is kept, since an inverse convolution checks that it fits the sites.
    keyed = {k: v for x in reversed(tensors) for k, v in x.indice_dict.items()}
    return SparseConvTensor(
        features.index_add(0, rows, listed.features),
        indices.index_copy(0, rows, listed.indices),
        first.spatial_shape,
        first.batch_size,
        indice_dict=keyed,
    )


sparse_add_hash_based = sparse_add
