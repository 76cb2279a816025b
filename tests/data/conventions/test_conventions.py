import h5py
import numpy as np
import pytest
import recipe_files
import yaml

import multiop
from multiop.data.conventions import apply_convention, on_common_clock
from multiop.data.formats import open_file
from multiop.data.operator_data import layout_of

RANDOM = np.random.default_rng(0)
X, T = np.arange(6) / 6, np.arange(4) / 10
FIELD = RANDOM.normal(size=(3, 4, 6, 6))
STRESS = RANDOM.normal(size=(3, 4, 6, 6, 2, 2))


def opened(path):
    return apply_convention(open_file(path), "train")


def write_well(path, times=T, **variables):
    """Each further variable is given as its group, its values, and whether it varies by sample and in time."""
    with h5py.File(path, "w") as file:
        file.update({"dimensions/time": np.float32(times), "dimensions/x": X, "dimensions/y": X})
        file["dimensions"].attrs["spatial_dims"] = ["x", "y"]
        density = ("t0_fields", FIELD[:, : np.shape(times)[-1]], True, True)
        for name, (group, values, by_sample, in_time) in ({"density": density} | variables).items():
            file[f"{group}/{name}"] = values
            file[f"{group}/{name}"].attrs.update(sample_varying=by_sample, time_varying=in_time)
    return path


def test_trajectories_that_start_at_different_times_are_timed_from_their_starts(tmp_path):
    assert np.allclose(multiop.read(write_well(tmp_path / "a.h5", T + 5)).dataset.t, T[1:] + 5)
    assert np.allclose(multiop.read(write_well(tmp_path / "b.h5", T + np.c_[[300, 5, 70]])).dataset.t, T[1:], atol=1e-5)


def test_trajectories_with_different_steps_have_their_own_times(tmp_path):
    times = T * np.c_[[1, 2, 5]]
    data = multiop.read(write_well(tmp_path / "a.h5", times + 1))
    assert np.allclose(data.dataset.elapsed, times[:, 1:]) and layout_of(data).geometry.varies


def test_files_that_start_at_different_times_share_one_clock(tmp_path):
    late, short = (opened(write_well(tmp_path / f"{i}.h5", times)) for i, times in enumerate([T + 50, T[:3] + 7]))
    first, second = (file.load("t") for file in on_common_clock([late, short]))
    assert np.allclose(first, T[1:], atol=1e-5) and np.array_equal(second, first[:2])
    assert np.array_equal(on_common_clock([late], T[1:] + 2)[0].load("t"), T[1:] + 2)
    assert np.allclose(on_common_clock([late], 2 * T[1:] + 2)[0].load("t"), T[1:] + 2)
    slow = opened(write_well(tmp_path / "slow.h5", 3 * T))
    assert [file.roles.coords for file in on_common_clock([late, slow])] == [("elapsed",)] * 2
    with pytest.raises(multiop.MultiopError, match="different time steps"):
        on_common_clock([late, slow], T[1:])


def test_nothing_in_a_file_of_the_well_is_dropped_unannounced(tmp_path):
    path = write_well(
        tmp_path / "a.h5",
        inflow=("scalars", FIELD[..., 0, 0], True, True),
        heating=("t0_fields", FIELD[0], False, True),
        flat=("t2_fields", STRESS.reshape(3, 4, 6, 6, 4), True, True),
        square=("t2_fields", STRESS, True, True),
        odd=("t1_fields", X, True, True),
    )
    with pytest.warns(multiop.MultiopWarning, match="'t1_fields/odd'.*left out"):
        data, contents = multiop.read(path), opened(path)
    assert {"inflow", "heating"} <= {variable.name for variable in layout_of(data).description.inputs}
    assert np.array_equal(data.dataset.inflow, FIELD[..., 0, 0])
    assert np.array_equal(data.dataset.later_flat, STRESS[:, 1:]) and data.dataset.later_flat.equals(
        data.dataset.later_square
    )
    assert (
        contents["later_flat"].is_vector and contents["initial_square"].is_vector and not contents["density"].is_vector
    )


@pytest.mark.parametrize("leading", [(1, 6), (2, 3), ()])
def test_pdebench_generators_write_an_axis_of_devices_or_none_of_samples(leading, tmp_path):
    tensor = RANDOM.normal(size=(*leading, 6, 6))
    recipe_files.write_h5(tmp_path / "a.hdf5", {"tensor": tensor, "x-coordinate": X, "t-coordinate": np.arange(7.0)})
    assert np.array_equal(multiop.read(tmp_path / "a.hdf5").dataset.solution, tensor.reshape(-1, 6, 6)[:, 1:])


def test_pdebench_incompressible_flow(tmp_path):
    velocity, force = STRESS[..., 0], STRESS[:, 0, ..., 1]
    arrays = {"velocity": velocity, "particles": FIELD[..., None], "force": force, "t": np.tile(T, (3, 1))}
    recipe_files.write_h5(tmp_path / "a.h5", arrays, config="sim_name: ns\nNU: 1e-2\nseed: 3\n", latestIndex=3)
    dataset = multiop.read(tmp_path / "a.h5").dataset
    assert np.array_equal(dataset.later_velocity, velocity[:, 1:]) and np.array_equal(dataset.force, force)
    assert np.array_equal(dataset.initial_particles, FIELD[:, 0]) and np.array_equal(dataset.t, T[1:])
    assert (dataset.NU == 0.01).all() and opened(tmp_path / "a.h5")["later_velocity"].is_vector
    recipe_files.write_h5(tmp_path / "a.h5", arrays, latestIndex=2)
    with pytest.warns(multiop.MultiopWarning, match="only 3 of its 4 frames"):
        assert np.array_equal(multiop.read(tmp_path / "a.h5").dataset.t, T[1:3])


@pytest.mark.parametrize("is_flow_style", [False, True])
def test_pdebench_settings_are_matched_without_yaml_where_hydra_wrote_them(is_flow_style, tmp_path, monkeypatch):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        for seed in range(3):
            file.update({f"000{seed}/data": FIELD[seed, ..., :1], f"000{seed}/grid/x": X, f"000{seed}/grid/t": T})
            settings = {"D": 1e-5 * seed, "seed": seed, "solver": {"tolerance": 0.1}, "periodic": True}
            config = {"plot": {"size": 1.5}, "sim": settings, "work": {"D": 9.0}}
            file[f"000{seed}"].attrs["config"] = yaml.dump(config, default_flow_style=is_flow_style)
    if not is_flow_style:
        monkeypatch.delattr(yaml, "safe_load")
    dataset = multiop.read(tmp_path / "a.h5").dataset
    assert set(dataset.data_vars) == {"u0", "D", "solution"} and np.allclose(dataset.D, [0, 1e-5, 2e-5], atol=0)


@pytest.mark.parametrize("layout", ["packed", "numbered", "unaligned"])
def test_mionet_data_has_two_branches_and_then_the_trunk(layout, tmp_path):
    first, second, y = RANDOM.normal(size=(3, 6, 6))
    parts = [first, second[:, :2], X[:, None]]
    if layout == "packed":
        packed = np.empty(3, dtype=object)
        packed[:] = parts
        np.savez(tmp_path / "a.npz", X_train=packed, y_train=y)
    elif layout == "numbered":
        np.savez(tmp_path / "a.npz", X0=parts[0], X1=parts[1], X2=parts[2], y=y)
    else:
        rows = {"X0": parts[0].repeat(6, 0), "X1": parts[1].repeat(6, 0), "X2": np.tile(parts[2], (6, 1))}
        np.savez(tmp_path / "a.npz", **rows, y=y.reshape(-1, 1))
    dataset = multiop.read(tmp_path / "a.npz").dataset
    assert np.array_equal(dataset.branch1, first) and np.array_equal(dataset.branch2, second[:, :2])
    assert np.array_equal(dataset.y, y) and np.array_equal(dataset[dataset.y.dims[1]], X)


def test_files_that_start_at_different_times_are_trained_on_and_predicted_alike(tmp_path):
    early, late = (write_well(tmp_path / f"{start}.h5", T + start) for start in (5, 70))
    assert np.allclose(multiop.read([early, late]).dataset.t, T[1:], atol=1e-5)
    other = write_well(tmp_path / "other.h5", T + 5, density=("t0_fields", FIELD**2, True, True))
    surrogate = multiop.fit(multiop.read([early, other]), model="ridge", steps=1, progress=False)
    np.testing.assert_allclose(surrogate.predict(late).later_density, surrogate.predict(early).later_density)
