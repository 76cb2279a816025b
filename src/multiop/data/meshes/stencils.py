"""How the cells lie round each node. A solver averages over those cells, so its nodal values depend on that."""

import numpy as np

from multiop.data.meshes.mesh import Mesh
from multiop.data.meshes.shape import Shape
from multiop.data.meshes.simplices import SKEW_DIRECTION, Cells


def stencils_at(mesh: Mesh, shape: Shape, nodes: np.ndarray) -> np.ndarray:
    """Describe the offsets from each of these nodes to the centres of its cells, as (node, figure).

    The last figure is their root mean square length. The others have no unit, so refining a mesh leaves them alike:
    in terms of that length, the mean offset and the mean products of its components, and then one over their number.
    A node that no cell uses has zeros.
    """
    cells = Cells(mesh.grid)
    # The pieces of a mesh may each have their own copy of a node, so nodes are told apart by their positions.
    keys = sum(column * weight for column, weight in zip(shape.points.T, SKEW_DIRECTION, strict=False))
    wanted, row_of_wanted = np.unique(np.take(keys, nodes), return_inverse=True)
    row_of_node = np.searchsorted(wanted, keys).clip(max=len(wanted) - 1).astype(np.int32)
    row_of_node[wanted[row_of_node] != keys] = -1
    entries = np.flatnonzero(row_of_node[cells.connectivity] >= 0)
    owners = np.searchsorted(cells.offsets, entries, side="right") - 1
    entries, owners = entries[cells.is_body[owners]], owners[cells.is_body[owners]]
    rows = row_of_node[cells.connectivity[entries]]
    counts = np.bincount(rows, minlength=len(wanted))[:, None]

    def means(values: np.ndarray) -> np.ndarray:
        return _ratio(np.column_stack([np.bincount(rows, column, len(wanted)) for column in values.T]), counts)

    offsets = shape.cell_centres[owners] - shape.points[cells.connectivity[entries]]
    i, j = np.triu_indices(offsets.shape[1])
    products = means(offsets[:, i] * offsets[:, j])
    squares = products[:, i == j].sum(axis=1, keepdims=True)
    lengths = np.sqrt(squares)
    figures = [_ratio(means(offsets), lengths), _ratio(products, squares), _ratio(1.0, counts), lengths]
    return np.hstack(figures)[row_of_wanted]


def _ratio(values: np.ndarray | float, divisors: np.ndarray) -> np.ndarray:
    return values / np.where(divisors > 0, divisors, np.inf)
