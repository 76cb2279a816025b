"""Converting between physical values and the scaled, flattened tensors that models see."""

from multiop.surrogate.scaling.extents import Extents, united
from multiop.surrogate.scaling.moments import VALUES_PER_CHUNK
from multiop.surrogate.scaling.statistics import ScalingRules
from multiop.surrogate.scaling.variable import LISTED_ENTRIES, VariableScaling
from multiop.surrogate.scaling.whole import Scaling

__all__ = ["LISTED_ENTRIES", "VALUES_PER_CHUNK", "Extents", "Scaling", "ScalingRules", "VariableScaling", "united"]
