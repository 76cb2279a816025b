import numpy as np
import problems
import pytest

import multiop


def titles(figure):
    return [axis.get_title() for axis in figure.axes if axis.get_title()]


def test_maps_show_the_target_the_prediction_and_their_difference():
    arrays = problems.advection_arrays(5, seed=1)
    surrogates = {name: problems.fit(problems.advection(), name) for name in ("ridge", "kernel")}
    figure = multiop.plot(surrogates, arrays, sample=2)
    assert titles(figure) == ["y: target", "prediction: ridge", "prediction: kernel", "error: ridge", "error: kernel"]
    target, _, predicted, rough_error, error = (axis.collections[0] for axis in figure.axes[:5])
    assert np.allclose(target.get_array(), arrays["y"][2])
    assert np.allclose(predicted.get_array(), surrogates["kernel"].predict(arrays).y[2])
    assert np.allclose(error.get_array(), predicted.get_array() - arrays["y"][2])
    assert error.get_clim() == rough_error.get_clim() and target.get_clim() == predicted.get_clim()


@pytest.mark.slow
def test_a_ragged_curve_is_drawn_at_its_own_points_and_the_worst_is_the_worst():
    surrogate, arrays = problems.fit(problems.ragged(), "point-ridge"), problems.ragged_arrays(seed=1)
    worst = surrogate.evaluate(arrays)["worst_sample"]
    x, y = multiop.plot(surrogate, arrays, sample="worst").axes[0].lines[0].get_data()
    assert np.array_equal(x, np.sort(arrays["x"][worst]), equal_nan=True)
    assert np.allclose(y, 2 + np.sin(arrays["a"][worst] * x), equal_nan=True)


def test_a_mesh_is_drawn_on_its_nodes():
    surrogate, arrays = (
        problems.fit(multiop.OperatorData(problems.mesh_arrays(), **problems.MESH)),
        problems.mesh_arrays(seed=1),
    )
    assert np.allclose(multiop.plot(surrogate, arrays, sample=0).axes[0].collections[0].get_array(), arrays["p"][0])


def test_a_volume_is_cut_three_times():
    data = problems.smoothing((6, 6, 6))
    assert len(titles(multiop.plot(problems.fit(data, "ridge"), data))) == 9


def test_bars_beside_a_large_offset_have_labels_that_differ():
    rate = np.linspace(0, 1, 20)
    data = multiop.OperatorData({"rate": rate, "y": 1e9 + 100 * rate}, params="rate", outputs="y")
    off_by_seven = {"rate": rate, "y": 1e9 + 100 * rate + 7}
    figure = multiop.plot(problems.fit(data, "ridge"), off_by_seven, sample=0)
    target, predicted = (float(label.get_text()) for label in figure.axes[0].texts)
    assert target - predicted == pytest.approx(7, abs=5)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["$x_1$", r"$\frac{$", "[kPa]"])
def test_names_stay_text(name, tmp_path):
    arrays = problems.linear_arrays()
    data = multiop.OperatorData({"u": arrays["u"], name: arrays["y"]}, inputs="u", outputs=name)
    figure = multiop.plot({name: problems.fit(data)}, data, tmp_path / "plot.png")
    assert titles(figure)[0] == name and not figure.axes[0].title.get_parse_math()
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")
