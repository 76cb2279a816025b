"""Train your own trunk inside an MNO, and then a whole module of your own. Save each, and open it again."""

import argparse

import torch
from torch import nn

import multiop
from multiop.models import MLP, MNO

SENSORS, PARAMETERS, COORDINATES = 64, 4, 2


class SineTrunk(nn.Module):
    """Maps (…, point, coordinate), each in [−1, 1], to (…, point, term)."""

    def __init__(self, terms):
        super().__init__()
        self.frequencies = nn.Linear(COORDINATES, 64)
        self.mix = nn.Linear(64, terms)

    def forward(self, x):
        return self.mix(torch.sin(8 * self.frequencies(x)))


def mno_with_own_trunk():
    """Build an MNO of 2 heads and 24 terms. Its branch and its trunk each give a value for every pair."""
    return MNO(parameter_network=MLP(PARAMETERS, 2), branch=MLP(SENSORS, 2 * 24), trunk=SineTrunk(2 * 24))


class ModulatedDecoder(nn.Module):
    """A model that is no sum of products: a code of (α, u) shifts the neurons of a network of x."""

    def __init__(self, width=32):
        super().__init__()
        self.code = MLP(PARAMETERS + SENSORS, width)
        self.place = SineTrunk(width)
        self.decode = nn.Linear(width, 1)

    def forward(self, u, alpha, x):
        code = self.code(torch.cat([alpha, u], dim=1))
        return self.decode(torch.relu(code[:, None] + self.place(x))).squeeze(-1)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--steps", type=int, default=150)
steps = parser.parse_args().steps

data = multiop.generate("conservation", samples=512)
test = multiop.generate("conservation", split="test", samples=100)
for construct in (mno_with_own_trunk, ModulatedDecoder):
    multiop.fit(data, model=construct(), steps=steps, batch_size=32).save("own.safetensors")
    errors = multiop.load("own.safetensors", model=construct()).evaluate(test)
    print(f"{construct.__name__}: {errors['relative_l2']:.1%}, against the mean's {errors['training_mean']:.1%}")
    assert errors["relative_l2"] < errors["training_mean"]
