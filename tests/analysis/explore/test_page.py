import shutil
import warnings
from pathlib import Path

import mesh_studies
import numpy as np
import pandas as pd
import problems
import pytest

import multiop
from multiop import MultiopError, MultiopWarning
from multiop.analysis.explore import emulation
from multiop.analysis.explore.arrays import ArraySubject
from multiop.analysis.explore.interpolant import Interpolant
from multiop.analysis.questions.quantities import quantity_values

T, X = np.linspace(0.2, 1, 6), np.linspace(0, 1, 40)
RANDOM_RUNS = 60


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    with playwright.sync_playwright() as driver:
        installed = [shutil.which(name) for name in ("chromium", "chromium-browser", "google-chrome")]
        found = next(
            (path for path in (*installed, driver.chromium.executable_path) if path and Path(path).exists()), None
        )
        if found is None:
            pytest.skip("no Chromium is installed")
        # The browser itself can resolve no name, so neither it nor the page reaches the network.
        yield driver.chromium.launch(executable_path=found, args=["--host-resolver-rules=MAP * ~NOTFOUND"])


class Reader:
    """Uses a page as a person would."""

    def __init__(self, page):
        self.page = page

    def settle(self):
        self.page.wait_for_selector("body[aria-busy=false]")

    def type(self, **values):
        for name, value in values.items():
            self.page.get_by_role("spinbutton", name=name).fill(str(value))
        self.settle()

    def pick(self, name, option):
        self.page.get_by_role("combobox", name=name).select_option(label=option)
        self.settle()

    def saved(self, number=0):
        with self.page.expect_download() as download:
            self.page.get_by_role("button", name="Save as CSV").nth(number).click()
        return pd.read_csv(download.value.path())

    def rows(self):
        rows = [row.locator("td").all_inner_texts() for row in self.page.locator("tbody tr").all()]
        return {name: [float(value), *map(float, interval.split(" to "))] for name, value, interval in rows}

    def pictures(self):
        return self.page.locator("canvas").evaluate_all("all => all.map(canvas => canvas.toDataURL())")

    def warning(self):
        return " ".join(self.page.get_by_role("alert").all_inner_texts())


@pytest.fixture
def open_page(browser, tmp_path):
    context = browser.new_context(offline=True)
    page, trouble = context.new_page(), []
    page.set_default_timeout(30_000)
    page.on("pageerror", lambda error: trouble.append(str(error)))
    page.on("console", lambda message: trouble.append(message.text))
    page.on("request", lambda request: request.url.startswith(("file:", "blob:")) or trouble.append(request.url))

    def open_page(surrogate, **options):
        multiop.explore(surrogate, tmp_path / "page.html", **options)
        page.goto((tmp_path / "page.html").as_uri())
        assert not trouble
        return Reader(page)

    yield open_page
    context.close()
    assert not trouble


def fit(arrays, model="kernel", steps=1, **roles):
    with warnings.catch_warnings(action="ignore", category=MultiopWarning):
        return multiop.fit(multiop.OperatorData(arrays, **roles), model=model, steps=steps, progress=False)


def fronts(**options):
    speed, width = np.random.default_rng(0).uniform([0.3, 0.03], [0.9, 0.1], (RANDOM_RUNS, 2)).T
    S = np.tanh((speed[:, None, None] * T[:, None] - X) / width[:, None, None])
    arrays = {"speed": speed, "width": width, "t": T, "x": X, "S": S}
    return fit(arrays, params=["speed", "width"], outputs="S:sample,t,x", **options)


@pytest.fixture(scope="module")
def surrogate():
    return fronts()


def difference(shown, predicted):
    return np.linalg.norm(np.ravel(shown) - np.ravel(predicted)) / np.linalg.norm(np.ravel(predicted))


@pytest.mark.slow
@pytest.mark.parametrize("model", ["kernel", "pod-mno"])
def test_the_field_and_its_interval_agree_with_predict(open_page, surrogate, model):
    surrogate = surrogate if model == "kernel" else fronts(model=model, steps=100)
    reader = open_page(surrogate, interval=0.8)
    for design in ({"speed": 0.41, "width": 0.05}, {"speed": 0.83, "width": 0.09}):
        reader.type(**design)
        shown, predicted = reader.saved(), surrogate.predict(design, interval=0.8)
        assert difference(shown.S, predicted.S) < surrogate.describe()["training"]["validation_error"] / 2
        assert difference(shown.S_upper - shown.S_lower, predicted.S_upper - predicted.S_lower) < 0.25
    np.testing.assert_allclose(shown[["t", "x"]], [(t, x) for t in T for x in X])


@pytest.mark.slow
def test_dragging_redraws_the_field_and_the_quantities_and_warns_past_the_range(open_page, surrogate):
    quantity = "swept=mean(S[t=1])"
    with warnings.catch_warnings(action="ignore", category=MultiopWarning):
        reader = open_page(surrogate, quantities=quantity, interval=0.8)
    before, track = reader.pictures(), reader.page.get_by_role("slider", name="speed").bounding_box()
    mouse, middle = reader.page.mouse, track["y"] + track["height"] / 2
    mouse.move(track["x"] + track["width"] / 2, middle)
    mouse.down()
    mouse.move(track["x"] + 0.75 * track["width"], middle, steps=3)
    reader.settle()
    assert len(before) == 3 and all(old != new for old, new in zip(before, reader.pictures(), strict=True))
    design = {
        name: [float(reader.page.get_by_role("spinbutton", name=name).input_value())] for name in ("speed", "width")
    }
    value, lower, upper = reader.rows()["swept"]
    assert design["speed"][0] > 0.7 and not reader.warning()
    assert lower <= value <= upper and value == pytest.approx(
        quantity_values(surrogate, quantity, design)["swept"][0], abs=2e-3
    )
    mouse.move(track["x"] + track["width"], middle)
    mouse.up()
    reader.settle()
    assert "'speed' lies outside its training range" in reader.warning()


@pytest.mark.slow
def test_input_functions_are_picked_from_examples(open_page):
    random = np.random.default_rng(0)
    load, stiffness = random.normal(size=(120, 3)) @ np.sin(np.outer([1, 2, 3], np.pi * X)), random.uniform(1, 2, 120)
    arrays = {"load": load, "stiffness": stiffness, "x": X, "sag": load.cumsum(axis=1) / stiffness[:, None]}
    surrogate = fit(arrays, inputs="load:sample,x", params="stiffness", outputs="sag:sample,x")
    reader = open_page(surrogate, data={"load": np.stack([load[0], load[1], 30 * load[2]])})
    reader.pick("load", "sample 1")
    reader.type(stiffness=1.25)
    assert difference(reader.saved().sag, surrogate.predict({"load": load[1], "stiffness": 1.25}).sag) < 1e-4
    assert not reader.warning()
    reader.pick("load", "sample 2")
    assert "'load' lies outside" in reader.warning()
    reader = open_page(surrogate)
    before = reader.pictures()
    reader.pick("load", "average + shape 1")
    assert reader.pictures() != before


@pytest.mark.slow
@pytest.mark.parametrize("dimensions", [2, 3])
def test_a_mesh_with_components_labels_and_a_log_scale(open_page, dimensions):
    random = np.random.default_rng(0)
    nodes, nu = random.random((80, dimensions)), 10 ** random.uniform(-3, 0, RANDOM_RUNS)
    metal = np.array(["tin", "lead"] * (RANDOM_RUNS // 2))
    U = np.sin(nodes[:, :2] + np.log10(nu)[:, None, None]) * np.where(metal == "tin", 1, 2)[:, None, None]
    arrays = {"nu": nu, "metal": metal, "X": nodes, "U": U, "drag": 1 / nu}
    roles = {"params": ["nu", "metal"], "outputs": ["U:sample,node,c", "drag"], "coords": "X:node,xy"}
    surrogate = fit(arrays, **roles, log=["nu", "drag"])
    reader = open_page(surrogate, interval=0.8)
    reader.pick("metal", "lead")
    reader.type(nu=0.004)
    shown, predicted = reader.saved(), surrogate.predict({"nu": 0.004, "metal": "lead"})
    assert difference(shown.U, predicted.U[0].T) < 1e-3
    np.testing.assert_allclose(shown["X[1]"][:80], nodes[:, 1], rtol=1e-6)
    assert reader.rows()["drag"][0] == pytest.approx(predicted.drag.item(), rel=2e-3)
    before = reader.pictures()
    reader.page.get_by_role("combobox").last.select_option(index=1)
    reader.settle()
    assert reader.pictures()[0] != before[0]


@pytest.mark.slow
def test_names_stay_text(open_page):
    markup = "</script><img src=x onerror=console.log(1)>{{7*7}}<!--"
    a, label = np.linspace(0, 1, 40), np.array([f"=b{markup}", "plain"] * 20)
    arrays = {f"a{markup}": a, f"m{markup}": label, f"=y{markup}": np.sin(a[:, None] + X), f"z{markup}": a**2}
    names = list(arrays)
    reader = open_page(fit(arrays, params=names[:2], outputs=names[2:]), title=markup, interval=0.7)
    text = reader.page.inner_text("body")
    assert all(name in text for name in (*names, label[0])) and reader.page.title() == markup
    assert reader.page.locator("img").count() == 0 and reader.page.locator("script").count() == 2
    assert f"'=y{markup}" in reader.saved().columns


def test_the_interpolant_converges_and_keeps_a_mask():
    def wave(points):
        return np.where(X < 0.9, np.sin(3 * points[:, :1] + points[:, 1:] * X), np.nan)

    checked, tested = np.random.default_rng(0).random((2, 50, 2))
    centres = emulation.spread_points(2, 256, seed=0)
    errors = []
    for count in (16, 256):
        fitted = Interpolant.fitted(centres[:count], wave(centres[:count]), (checked, wave(checked)), 1e-7, 40)
        errors.append(fitted.error(tested, wave(tested)))
    assert errors[1] < 1e-6 < errors[0] < 0.05
    assert (np.isnan(fitted(tested)) == (X >= 0.9)).all()


def test_the_command_reports_how_closely_the_page_agrees(run, surrogate):
    surrogate.save("m.safetensors")
    facts = run("explore", "m.safetensors", "--interval", 0.8, "-o", "page.html", "--json").json
    assert facts["sliders"] == ["speed", "width"] and facts["bytes"] == Path("page.html").stat().st_size
    assert facts["results"]["S"]["page_error"] < facts["results"]["S"]["surrogate_error"] / 2
    assert "must be '.html'" in run("explore", "m.safetensors", "-o", "page.png", status=2).err


def test_a_page_that_cannot_follow_the_surrogate_says_so(surrogate, tmp_path, monkeypatch):
    monkeypatch.setattr(ArraySubject, "most_centres", 2)
    monkeypatch.setattr(emulation, "NETWORK_STEPS", 1)
    with pytest.warns(MultiopWarning, match="more than the surrogate's own error"):
        multiop.explore(surrogate, tmp_path / "page.html", interval=0.8)


@pytest.mark.slow
def test_each_example_of_a_deforming_mesh_brings_its_nodes(open_page):
    random = np.random.default_rng(0)
    plate = np.stack(np.meshgrid(np.linspace(0, 1, 8), np.linspace(0, 1, 6)), axis=-1).reshape(-1, 2)
    load, stretch = random.uniform([1, 0.9], [2, 1.1], (RANDOM_RUNS, 2)).T
    nodes = plate * stretch[:, None, None]
    arrays = {"load": load, "X": nodes, "p": load[:, None] * nodes[..., 0] ** 2}
    surrogate = fit(arrays, "kernel", params="load", outputs="p:sample,node", coords="X:sample,node,xy")
    reader = open_page(surrogate, data={"X": nodes[:2]}, interval=0.8)
    reader.pick("X", "sample 1")
    reader.type(load=1.7)
    shown = reader.saved()
    np.testing.assert_allclose(shown[["X[0]", "X[1]"]], nodes[1], atol=1e-6)
    assert difference(shown.p, surrogate.predict({"load": [1.7], "X": nodes[1:2]}).p) < 0.01


@pytest.mark.slow
def test_a_network_follows_a_shock_that_few_components_cannot_and_keeps_the_bounds(open_page, tmp_path, monkeypatch):
    monkeypatch.setattr(emulation, "CENTRES_FOR_NETWORK", 32)
    monkeypatch.setattr(emulation, "NETWORK_STEPS", 600)
    speed, start = np.random.default_rng(0).uniform([0.3, 0], [0.8, 0.2], (RANDOM_RUNS, 2)).T
    S = (1 + np.tanh((start[:, None, None] + speed[:, None, None] * T[:, None] - X) / 0.01)) / 2
    arrays = {"speed": speed, "start": start, "t": T, "x": X, "S": S}
    data = multiop.OperatorData(arrays, params=["speed", "start"], outputs="S:sample,t,x")
    surrogate = multiop.fit(data, model="field-net", steps=300, bounds={"S": (0, 1)}, progress=False)
    with warnings.catch_warnings(action="ignore", category=MultiopWarning):
        reader = open_page(surrogate, interval=0.8)
    assert '"network"' in (tmp_path / "page.html").read_text()
    reader.type(speed=0.62, start=0.07)
    shown = reader.saved()
    assert difference(shown.S, surrogate.predict({"speed": 0.62, "start": 0.07}).S) < 0.03
    assert shown.S_lower.min() == 0 and shown.S_upper.max() == 1


@pytest.mark.slow
def test_sliders_morph_designs_that_each_have_their_own_mesh(open_page):
    def plate(seed, place, load):
        mesh = mesh_studies.square_with_holes([np.array([place, 0.5])], seed=seed)
        mesh["T"] = load * np.hypot(mesh.points[:, 0] - place, mesh.points[:, 1] - 0.5)
        mesh.field_data["place"], mesh.field_data["load"] = [place], [load]
        return mesh

    designs = np.random.default_rng(0).uniform([0.35, 1], [0.65, 2], (16, 2))
    meshes = [plate(seed, *design) for seed, design in enumerate(designs)]
    surrogate = mesh_studies.fit(meshes, ["T"], ["place", "load"], model="morph", options={})
    with pytest.raises(MultiopError, match="keeps no meshes"):
        open_page(surrogate)
    reader = open_page(surrogate, data=meshes, quantities="peak=max(T)")
    reader.type(place=0.58, load=1.5)
    shown = reader.saved()
    radii = np.hypot(shown.x - 0.58, shown.y - 0.5)
    assert radii.min() == pytest.approx(0.12, abs=0.004) and difference(shown["T"], 1.5 * radii) < 0.01
    assert reader.rows()["peak"][0] == pytest.approx(1.5 * np.hypot(0.58, 0.5), rel=0.02)


def test_unrelated_points_are_refused(tmp_path):
    with pytest.raises(MultiopError, match="unrelated points"):
        multiop.explore(problems.fit(problems.ragged(), "point-ridge"), tmp_path / "page.html")
