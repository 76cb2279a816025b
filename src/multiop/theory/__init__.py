"""The theorems of two papers as constructions that run. Nothing else in the library needs them."""

from multiop.theory.compilers.fixed_point import quantise
from multiop.theory.compilers.narrow import compile_narrow
from multiop.theory.compilers.register import compile_register
from multiop.theory.compilers.trainable import to_deep_narrow
from multiop.theory.fnn import fnn_report
from multiop.theory.ir.activations import Polynomial
from multiop.theory.ir.compiled import CompiledNetwork, load_network
from multiop.theory.lipschitz.approximants import lipschitz_approximant
from multiop.theory.lipschitz.sizes import network_size
from multiop.theory.lipschitz.spaces import Space
from multiop.theory.rewrites.clipping import clipping_network
from multiop.theory.rewrites.conversion import to_mno
from multiop.theory.rewrites.orthonormal import clip, orthonormalise
from multiop.theory.rewrites.pruning import prune
from multiop.theory.sawtooth import sawtooth, sawtooth_distance

__all__ = [
    "CompiledNetwork",
    "Polynomial",
    "Space",
    "clip",
    "clipping_network",
    "compile_narrow",
    "compile_register",
    "fnn_report",
    "lipschitz_approximant",
    "load_network",
    "network_size",
    "orthonormalise",
    "prune",
    "quantise",
    "sawtooth",
    "sawtooth_distance",
    "to_deep_narrow",
    "to_mno",
]
