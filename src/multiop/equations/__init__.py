"""Families of equations that generate data. A new one is a file and a line in `FAMILIES`."""

from multiop.equations.conservation import Conservation
from multiop.equations.diffusion_reaction import DiffusionReaction
from multiop.equations.diffusion_reaction_advection import DiffusionReactionAdvection
from multiop.equations.equation import Equation
from multiop.equations.klein_gordon import KleinGordon
from multiop.equations.wave import Wave

__all__ = ["FAMILY_NAMES"]

FAMILIES: dict[str, Equation] = {
    "conservation": Conservation(),
    "diffusion-reaction-advection": DiffusionReactionAdvection(),
    "klein-gordon": KleinGordon(),
    "diffusion-reaction": DiffusionReaction(),
    "wave": Wave(),
}
FAMILY_NAMES = tuple(FAMILIES)
