import torch

from multiop.training.optim.soap import Soap


def test_soap_solves_a_rotated_ill_conditioned_problem_that_adam_cannot():
    torch.manual_seed(0)
    inputs = torch.linalg.qr(torch.randn(16, 16)).Q * torch.logspace(0, -2.5, 16)
    target = torch.randn(16, 16)
    losses = []
    for name in ("soap", "adam"):
        weights = torch.zeros(16, 16, requires_grad=True)
        soap, adam = Soap([weights], steps_per_basis=30), torch.optim.Adam([weights])
        for step in range(400):
            loss = ((weights - target) @ inputs).square().sum()
            loss.backward()
            rate = adam.param_groups[0]["lr"] = 0.1 * (1 - step / 400)
            soap.step(rate) if name == "soap" else (adam.step(), adam.zero_grad())
        losses.append(loss.item())
    assert losses[0] < losses[1] / 10


def test_on_vectors_soap_is_adam():
    ours, theirs = torch.ones(5, requires_grad=True), torch.ones(5, requires_grad=True)
    soap, adam = Soap([ours], steps_per_basis=30), torch.optim.Adam([theirs], lr=0.01, betas=(0.95, 0.99), eps=1e-12)
    for _ in range(40):
        for vector in (ours, theirs):
            (vector * torch.arange(1, 6)).sin().sum().backward()
        soap.step(0.01)
        adam.step()
        adam.zero_grad()
    assert torch.allclose(ours, theirs, atol=1e-5)


def test_stacking_matrices_does_not_couple_them():
    torch.manual_seed(0)
    start, gradients = torch.randn(2, 6, 6), torch.randn(40, 2, 6, 6)
    together, apart = ([matrix.clone().requires_grad_() for matrix in start] for _ in range(2))
    optimisers = [
        Soap(together, steps_per_basis=30),
        Soap(apart[:1], steps_per_basis=30),
        Soap(apart[1:], steps_per_basis=30),
    ]
    for pair in gradients:
        for matrix, gradient in zip(together + apart, [*pair, *pair], strict=True):
            matrix.grad = gradient.clone()
        for optimiser in optimisers:
            optimiser.step(0.01)
    assert torch.allclose(torch.stack(together), torch.stack(apart), atol=1e-3)


def test_weight_decay_shrinks_matrices_and_leaves_vectors():
    matrix, vector = torch.ones(3, 4, requires_grad=True), torch.ones(4, requires_grad=True)
    soap = Soap([matrix, vector], steps_per_basis=30, weight_decay=0.5)
    for _ in range(3):
        soap.step(0.1)
    assert torch.allclose(matrix, torch.tensor(0.95**3)) and torch.equal(vector, torch.ones(4))


def test_a_side_too_long_to_rotate_is_the_same_as_rows_or_as_columns():
    torch.manual_seed(0)
    wide, tall = (torch.zeros(shape, dtype=torch.float64, requires_grad=True) for shape in ((3, 401), (401, 3)))
    soap = Soap([wide, tall], steps_per_basis=5)
    for gradient in torch.randn(20, 3, 401, dtype=torch.float64):
        wide.grad, tall.grad = gradient, gradient.T
        soap.step(0.01)
    assert wide.abs().mean() > 0.01 and torch.allclose(wide, tall.T)
