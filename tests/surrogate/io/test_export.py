import json
from pathlib import Path

import numpy as np
import onnxruntime
import problems
import pytest

import multiop
from multiop.models import MODELS


def check(surrogate, arrays, path):
    facts, session = surrogate.export(path), onnxruntime.InferenceSession(path)
    variables = json.loads(session.get_modelmeta().custom_metadata_map["multiop"])["variables"]
    categories = {variable["name"]: variable["categories"] for variable in variables}
    assert {port.name: port.shape for port in session.get_inputs()} == facts["inputs"]
    arrays = {n: v.astype(np.float32) if n in facts["inputs"] and not categories[n] else v for n, v in arrays.items()}
    expected = surrogate.predict(arrays)
    for count in (1, 7):
        given = {
            name: (np.searchsorted(categories[name], arrays[name]) if categories[name] else arrays[name])[:count]
            for name in facts["inputs"]
        }
        found = session.run(None, {name: values.astype(np.float32) for name, values in given.items()})
        for port, values in zip(session.get_outputs(), found, strict=True):
            true = expected[port.name].values[:count]
            assert values.dtype == np.float32 and np.array_equal(np.isnan(values), np.isnan(true))
            assert np.linalg.norm(np.nan_to_num(values - true)) < 1e-5 * np.linalg.norm(np.nan_to_num(true))
    assert str(Path(multiop.__file__).parent).encode() not in path.read_bytes()


def small(model):
    return {"depth": 1} if "depth" in getattr(getattr(MODELS[model], "Options", None), "model_fields", ()) else {}


@pytest.mark.slow
@pytest.mark.parametrize(("model", "make", "roles"), problems.shapes())
def test_onnx_runtime_agrees_with_predict(model, make, roles, tmp_path):
    surrogate = problems.fit(multiop.OperatorData(make(30), **roles), model, 10, options=small(model))
    check(surrogate, make(7, seed=1), tmp_path / "model.onnx")


@pytest.mark.filterwarnings("ignore:.*Do not trust their answers")
@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "shape"), [("spectral-mno", (7, 10)), ("grid-mno", (7, 6, 9)), ("local-mno", (131,))]
)
def test_odd_grids_and_the_exporters_own_names(model, shape, tmp_path):
    dataset, dims = problems.smoothing(shape, 12).dataset, list("pqr"[: len(shape)])
    dataset = dataset.rename({"u": "add", "y": "mul"}).assign({"val 0/é": ("sample", np.linspace(1, 2, 12))})
    roles = {"inputs": "add", "params": "val 0/é", "outputs": "mul", "log": "val 0/é"}
    data = multiop.OperatorData(dataset, **roles, periodic=dims * (model == "spectral-mno"))
    surrogate = problems.fit(data, model, 5, options=small(model))
    check(surrogate, {name: values.values for name, values in dataset.items()}, tmp_path / "model.onnx")


@pytest.mark.slow
def test_the_command(run):
    problems.fit(problems.advection(10), "kernel").save("model.safetensors")
    out = run("export", "model.safetensors", "-o", "model.onnx").out
    assert "(sample, 4, 16)" in out and "stores its training inputs" in out
    assert "must be '.onnx'" in run("export", "model.safetensors", "-o", "model.pt", status=2).err


def test_a_too_old_onnxscript_is_named(monkeypatch, tmp_path):
    def export(*arguments, **keywords):
        raise ModuleNotFoundError("No module named 'onnxscript._framework_apis.torch_2_11'")

    monkeypatch.setattr("torch.onnx.export", export)
    with pytest.raises(multiop.MultiopError, match=r"too old for PyTorch.*--upgrade"):
        problems.fit(problems.advection(20), "ridge").export(tmp_path / "model.onnx")


@pytest.mark.slow
def test_an_offset_that_float32_would_blur_draws_a_warning(tmp_path):
    arrays = problems.linear_arrays()
    data = multiop.OperatorData(arrays | {"y": arrays["y"] + 1e7}, inputs="u", outputs="y")
    with pytest.warns(multiop.MultiopWarning, match="float32, which rounds 'y'"):
        problems.fit(data, "ridge").export(tmp_path / "model.onnx")
