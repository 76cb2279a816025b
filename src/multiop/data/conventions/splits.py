"""Files whose numbered groups divide the samples, as train_0, train_1, … beside test_0, test_1, … do."""

from dataclasses import replace

from multiop.data.contents import Contents
from multiop.data.formats.hierarchical.groups import SPLIT

PREFERENCES = {"train": ("train", "validation", "test"), "test": ("test", "validation", "train")}


def of_split(contents: Contents, split: str) -> Contents:
    """Give the variables of one split under their bare names, and leave the other splits out."""
    in_splits = {name: array for name, array in contents.arrays.items() if SPLIT in array.attributes}
    if not in_splits:
        return contents
    present = {array.attributes[SPLIT] for array in in_splits.values()}
    chosen, *others = (name for name in PREFERENCES[split] if name in present)
    arrays = {name: array for name, array in contents.arrays.items() if name not in in_splits}
    arrays |= {name.partition("/")[2]: array for name, array in in_splits.items() if array.attributes[SPLIT] == chosen}
    note = {"groups": f"those of the {chosen} split, without {' and '.join(others)}"}
    return replace(contents, arrays=arrays, attributes=note | contents.attributes)
