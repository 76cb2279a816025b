"""Recognising a mesh in memory, without importing PyVista."""

from multiop.data.meshes.mesh import Mesh


def is_dataset(source: object) -> bool:
    """Tell whether this is a `Mesh`, or a dataset of PyVista or VTK."""
    return isinstance(source, Mesh) or any(base.__name__ == "vtkDataObject" for base in type(source).__mro__)


def holds_datasets(sources: object) -> bool:
    """Tell whether this is a mesh in memory, or a list or a dict of those."""
    if isinstance(sources, dict):
        sources = list(sources.values())
    if isinstance(sources, list | tuple):
        return bool(sources) and is_dataset(sources[0])
    return is_dataset(sources)
