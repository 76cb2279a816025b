"""Families of equations that generate data. A new one is a file and a line in `FAMILIES`."""

import os
from pathlib import Path

from multiop.equations.custom.equation import OwnEquation, read_equation
from multiop.equations.families.conservation import Conservation
from multiop.equations.families.diffusion_reaction import DiffusionReaction
from multiop.equations.families.diffusion_reaction_advection import DiffusionReactionAdvection
from multiop.equations.families.klein_gordon import KleinGordon
from multiop.equations.families.navier_stokes import NavierStokes
from multiop.equations.families.wave import Wave
from multiop.equations.family import Family
from multiop.errors import MultiopError, unknown

__all__ = ["FAMILY_NAMES", "OwnEquation"]

FAMILIES: dict[str, Family] = {
    "conservation": Conservation(),
    "diffusion-reaction-advection": DiffusionReactionAdvection(),
    "klein-gordon": KleinGordon(),
    "diffusion-reaction": DiffusionReaction(),
    "wave": Wave(),
    "navier-stokes": NavierStokes(),
}
FAMILY_NAMES = tuple(FAMILIES)


def family_for(family: object) -> Family:
    """Return the family that a built-in name, a TOML file's path or a `Family` itself stands for."""
    if isinstance(family, Family):
        return family
    if not isinstance(family, str | os.PathLike):
        raise MultiopError(
            f"Expected a family's name, a .toml file or an OwnEquation, but got {type(family).__name__}. Wrap a "
            "solver as multiop.equations.OwnEquation(solve, parameters={…})."
        )
    if Path(family).suffix.lower() == ".toml":
        return read_equation(Path(family))
    if family not in FAMILIES:
        raise MultiopError(f"{unknown('family', str(family), FAMILIES)} An equation of your own is a .toml file.")
    return FAMILIES[str(family)]
