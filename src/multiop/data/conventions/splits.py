"""Files whose numbered groups divide the samples, as train_0, train_1, … beside test_0, test_1, … do."""

from dataclasses import replace

from multiop.data.contents import Contents
from multiop.data.formats.hierarchical.groups import SPLIT

PREFERENCES = {"train": ("train", "validation", "test"), "test": ("test", "validation", "train")}


def of_split(contents: Contents, split: str) -> Contents:
    """Give the variables of one split under their bare names, and leave the other splits out."""
    marked = {name: array for name, array in contents.arrays.items() if SPLIT in array.attributes}
    if not marked:
        return contents
    present = {array.attributes[SPLIT] for array in marked.values()}
    chosen, *others = (name for name in PREFERENCES[split] if name in present)
    arrays = {name: array for name, array in contents.arrays.items() if name not in marked}
    arrays |= {name.partition("/")[2]: array for name, array in marked.items() if array.attributes[SPLIT] == chosen}
    note = {"groups": f"those of the {chosen} split, without {' and '.join(others)}"}
    return replace(contents, arrays=arrays, attributes=note | contents.attributes)
