"""This project's SOAP against pytorch-optimizer's: the same model, data, threads and wall time.

pip install pytorch-optimizer; python benchmarks/optimiser.py
"""

from pytorch_optimizer import SOAP

import multiop
from multiop.training.optim import schedules

SECONDS = 20


class LibrarySoap:
    """Wraps pytorch-optimizer's SOAP, so that the training loop can use it in place of `Soap`."""

    def __init__(self, parameters, *, steps_per_basis, weight_decay):
        self.steps = 0
        self.inner = SOAP(
            [parameter for parameter in parameters if parameter.numel()],
            betas=(0.95, 0.99),
            weight_decay=weight_decay,
            precondition_frequency=steps_per_basis,
            max_precondition_dim=400,
        )

    def step(self, rate):
        self.steps += 1
        self.inner.param_groups[0]["lr"] = rate
        self.inner.step()
        self.inner.zero_grad()


data = multiop.generate("conservation", samples=12_800, progress=False)
for name, optimiser in (("own", schedules.Soap), ("pytorch-optimizer", LibrarySoap)):
    schedules.Soap = optimiser
    training = multiop.fit(data, model="local-mno", time=SECONDS, progress=False).describe()["training"]
    print(f"{name:20}{training['steps']:6} steps, validation error {training['validation_error']:.3%}")
