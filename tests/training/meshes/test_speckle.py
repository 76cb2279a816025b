"""The part of a solver's nodal values that follows the cells round each node."""

import signal

import numpy as np
import paths
import pytest
import pyvista
import torch
from mesh_studies import design, designs, fit, relative_error, renumbered, with_nodal_averages

import multiop
from multiop.data.meshes.geometry import shape_of
from multiop.data.meshes.stencils import stencils_at
from multiop.models.meshes.speckle import Speckle

pytestmark = pytest.mark.filterwarnings("ignore:.*unlike those of training")


def averaged(count, first=0, spacing=0.1):
    return [with_nodal_averages(mesh) for mesh in designs(count, first, spacing=spacing)]


def wave_at(mesh):
    return np.sin(6 * mesh.points[:, 0]) + np.cos(5 * mesh.points[:, 1])


@pytest.fixture(scope="module")
def surrogate():
    return fit(averaged(24), ("S", "p"), steps=1000)


def test_a_stencil_is_the_plain_formula():
    grid, nodes = design(0), np.array([150, 0, 31])
    mesh = multiop.OperatorData([grid], outputs="U").run(0).mesh
    for node, stencil in zip(nodes, stencils_at(mesh, shape_of(mesh), nodes), strict=True):
        x, y = (grid.cell_centers().points[grid.point_cell_ids(node)] - grid.points[node])[:, :2].T
        length = np.sqrt(np.mean(x**2 + y**2))
        x, y = x / length, y / length
        assert stencil == pytest.approx([*np.mean([x, y, x * x, x * y, y * y], axis=1), 1 / len(x), length])


def test_copies_of_a_node_share_its_stencil():
    whole = design(0)
    whole["number"] = np.arange(whole.n_points)
    pieces = whole.separate_cells()
    meshes = [multiop.OperatorData([grid], outputs="U").run(0).mesh for grid in (whole, pieces)]
    of_whole, of_pieces = (stencils_at(mesh, shape_of(mesh), np.arange(mesh.grid.n_points)) for mesh in meshes)
    np.testing.assert_allclose(of_pieces, of_whole[pieces["number"]], atol=1e-5)


@pytest.mark.slow
def test_a_signal_ends_it_and_leaves_a_checkpoint(tmp_path, monkeypatch):
    steps = []

    def interrupting(self, rows, stencils, forward=Speckle.forward):
        if torch.is_grad_enabled() and len(steps) == 2:
            signal.raise_signal(signal.SIGINT)
        steps.extend([1] * torch.is_grad_enabled())
        return forward(self, rows, stencils)

    monkeypatch.setattr(Speckle, "forward", interrupting)
    with pytest.warns(multiop.MultiopWarning, match="interrupted"):
        fit(averaged(8), ("S",), steps=320, checkpoint=tmp_path / "fit.checkpoint")
    assert len(steps) == 3 and (tmp_path / "fit.checkpoint").exists()


@pytest.mark.slow
def test_averaged_values_are_predicted_better_than_the_field_beneath_them_could(surrogate):
    assert surrogate.describe()["speckled_outputs"] == ["S"]
    meshes = averaged(5, first=100)
    of_the_wave = np.mean([relative_error(wave_at(mesh), mesh["S"]) for mesh in meshes])
    assert surrogate.evaluate(meshes)["outputs"]["S"]["relative_l2"] < of_the_wave / 4


@pytest.mark.slow
def test_the_speckle_fades_on_a_finer_mesh_and_ignores_the_numbering(surrogate):
    (coarse,), (fine,) = averaged(1, first=100), averaged(1, first=100, spacing=0.05)
    speckle = relative_error(coarse["S"], wave_at(coarse))
    assert relative_error(surrogate.predict(fine)["S"], fine["S"]) < speckle
    other, old_numbers = renumbered(coarse)
    assert np.allclose(surrogate.predict(other)["S"], surrogate.predict(coarse)["S"][old_numbers], atol=1e-3)


@pytest.mark.slow
def test_a_short_further_training_keeps_it(surrogate):
    assert fit(averaged(12, first=50), ("S", "p"), steps=20, init=surrogate, options={}).describe()["speckled_outputs"]


def test_a_stored_file_predicts_what_it_did_when_written():
    path = paths.FIXTURES / "meshes-v2" / "speckle.safetensors"
    surrogate, mesh = multiop.load(path), pyvista.read(path.with_suffix(".vtu"))
    assert surrogate.describe()["speckled_outputs"] == ["S"]
    np.testing.assert_allclose(surrogate.predict(mesh)["S"], mesh["S"], atol=2e-3)
