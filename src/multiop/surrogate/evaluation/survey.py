"""One pass over data with known outputs, which keeps the few numbers of each sample that an evaluation needs."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from multiop.data.operator_data import layout_of, operator_keys
from multiop.data.quality.run_statistics import concatenate_statistics, statistics_in_blocks
from multiop.data.quality.screening import Screening
from multiop.data.schema.description import Description
from multiop.surrogate.evaluation.source import MatchedSource
from multiop.surrogate.io.fingerprints import fingerprints
from multiop.surrogate.scaling import LISTED_ENTRIES


@dataclass(frozen=True)
class Survey:
    """What the pass has found. Every array has a row for each sample."""

    description: Description
    """That of the data, which may have other points than the model's."""
    fingerprints: np.ndarray
    operator_keys: np.ndarray
    screening: Screening
    short_values: dict[str, np.ndarray]
    """The values of the group, and of each input and parameter that has few entries."""
    means: dict[str, np.ndarray]
    """The mean of each longer input and parameter."""

    @classmethod
    def of(cls, source: MatchedSource) -> Self:
        """Read all the samples, a part at a time."""
        layout = None
        hashes, keys, statistics = [], [], []
        short_values: dict[str, list[np.ndarray]] = {}
        means: dict[str, list[np.ndarray]] = {}
        for _, part in source.parts(np.arange(source.count)):
            layout = layout or layout_of(part.data)
            hashes.append(fingerprints(part.data))
            keys.append(operator_keys(part.data))
            statistics += statistics_in_blocks(part.data, layout, source.count)
            described = layout.description
            group = {described.group: part.data.dataset[described.group].values} if described.group else {}
            for name, values in (part.given | group).items():
                if values[0].size <= LISTED_ENTRIES or values.dtype.kind != "f":
                    short_values.setdefault(name, []).append(values.copy())
                elif name not in {coord.name for coord in described.coords}:
                    means.setdefault(name, []).append(_means(values.reshape(len(values), -1)))
        assert layout is not None
        return cls(
            layout.description,
            np.concatenate(hashes),
            np.concatenate(keys),
            Screening.of(concatenate_statistics(statistics), layout.description),
            {name: np.concatenate(parts) for name, parts in short_values.items()},
            {name: np.concatenate(parts) for name, parts in means.items()},
        )


@np.errstate(invalid="ignore", over="ignore")
def _means(rows: np.ndarray) -> np.ndarray:
    means = rows.mean(axis=1)
    if np.isnan(means).any():
        return np.nansum(rows, axis=1) / np.count_nonzero(~np.isnan(rows), axis=1)
    return means
