"""Labels that look the same on the page are the same label."""

import unicodedata
from collections.abc import Collection

import numpy as np

from multiop.data.schema.checks import as_text, is_text
from multiop.errors import listing


def tidy(label: str) -> str:
    """Return the label with one encoding of each accent, single spaces, and nothing invisible at its ends."""
    return " ".join(unicodedata.normalize("NFC", label).split()).strip("\u200b\ufeff ")


def tidy_labels(values: np.ndarray, known: Collection[str] = ()) -> np.ndarray:
    """Tidy each label, and give it the spelling that it has in `known`, if any. Numbers stay as they are."""
    if not is_text(values):
        return values
    spellings = {tidy(label): label for label in known}
    distinct, numbers = np.unique(values if values.dtype.kind == "U" else as_text(values), return_inverse=True)
    labels = [word if word in known else spellings.get(tidy(word), tidy(word)) for word in distinct.tolist()]
    return np.array(labels, dtype=str)[numbers.ravel()].reshape(values.shape)


def letter_case_warning(name: str, labels: Collection[str]) -> str | None:
    """Return a warning if labels differ only in case, as a slip (Steel, steel) or not (Co, CO)."""
    alike: dict[str, list[str]] = {}
    for label in labels:
        alike.setdefault(unicodedata.normalize("NFKC", label).casefold(), []).append(label)
    twins = next((spellings for spellings in alike.values() if len(spellings) > 1), None)
    if twins is None:
        return None
    return (
        f"'{name}' has the values {listing(twins)}, which differ only in their letter case and are taken as "
        "different. If they mean the same, spell them alike."
    )
