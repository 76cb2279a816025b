import numpy as np
import pytest
from mesh_files import edge, plate, pv

from multiop import MultiopError
from multiop.data.meshes.files import as_mesh, open_mesh
from multiop.data.meshes.mesh import MeshField
from multiop.data.meshes.write import to_pyvista, write_mesh


@pytest.fixture
def mesh():
    grid = plate()
    grid.field_data["old"] = [1.0]
    return as_mesh(pv.MultiBlock({"plate": grid, "../hot wall": edge(grid, 0)}))


def field(times, places, components, location, boundary=None):
    return MeshField(np.random.default_rng(places).random((times, places, components)), location, boundary)


def test_the_mesh_is_written_in_its_own_order_with_only_the_new_fields(mesh, tmp_path):
    fields = {"v": field(1, 16, 3, "points"), 'a<b & "σ"': field(1, 9, 1, "cells")}
    path = tmp_path / "new" / "run.vtu"
    assert write_mesh(mesh, fields, (), path, numbers={"drag": np.array(2.5)}) == [path]
    written = pv.read(path)
    assert (set(written.array_names), written.field_data["drag"].tolist()) == ({*fields, "drag"}, [2.5])
    np.testing.assert_array_equal(written.points, mesh.grid.points)
    np.testing.assert_array_equal(written.cell_connectivity, mesh.grid.cell_connectivity)
    np.testing.assert_array_equal(written.point_data["v"], fields["v"].values[0])
    assert mesh.grid.array_names == ["old"]


def test_several_times_make_a_series_and_a_boundary_has_its_own_file(mesh, tmp_path):
    wall = "../hot wall"
    fields = {"v": field(3, 16, 2, "points"), f"{wall}/flux": field(3, 3, 1, "cells", wall)}
    body, boundary = write_mesh(mesh, fields, (0, 0.1, 0.3), tmp_path / "run.vtu")
    assert (body, boundary) == (tmp_path / "run.pvd", tmp_path / "run_.._hot_wall.pvd")
    assert pv.get_reader(body).time_values == [0, 0.1, 0.3]
    np.testing.assert_array_equal(open_mesh(body).fields["v"].values, fields["v"].values)
    np.testing.assert_array_equal(open_mesh(boundary).fields["flux"].values, fields[f"{wall}/flux"].values)
    blocks = to_pyvista(mesh, fields, time=1)
    np.testing.assert_array_equal(blocks[wall]["flux"], fields[f"{wall}/flux"].values[1, :, 0])
    np.testing.assert_array_equal(to_pyvista(mesh, {"v": fields["v"]})["v"], fields["v"].values[-1])


@pytest.mark.parametrize(
    ("places", "name", "message"), [(16, "run.csv", "written as .vtu"), (15, "run.vtu", "15 values, but .* 16 points")]
)
def test_a_refused_write_keeps_the_old_file(mesh, places, name, message, tmp_path):
    (tmp_path / name).write_text("old")
    with pytest.raises(MultiopError, match=message):
        write_mesh(mesh, {"v": field(1, places, 1, "points")}, (), tmp_path / name)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [(name, "old")]
