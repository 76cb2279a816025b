"""The theorems of two papers as constructions that run. Nothing else in the library needs them."""

from multiop.theory.activations import Polynomial
from multiop.theory.clipping import clipping_network
from multiop.theory.compiled import CompiledNetwork, load_network
from multiop.theory.conversion import to_mno
from multiop.theory.fixed_point import quantise
from multiop.theory.fnn import fnn_report
from multiop.theory.lipschitz import lipschitz_approximant
from multiop.theory.narrow import compile_narrow
from multiop.theory.orthonormal import clip, orthonormalise
from multiop.theory.pruning import prune
from multiop.theory.register import compile_register
from multiop.theory.sawtooth import sawtooth, sawtooth_distance
from multiop.theory.sizes import network_size
from multiop.theory.spaces import Space
from multiop.theory.trainable import to_deep_narrow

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
