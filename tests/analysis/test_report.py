import base64

import numpy as np
import problems
import pytest
from bs4 import BeautifulSoup

import multiop

HOSTILE = '<script>alert("$x$")</script>'


@pytest.mark.slow
@pytest.mark.parametrize(("model", "make", "roles"), [problems.shapes()[i] for i in (2, -4, -2, -1)])
def test_one_page_with_everything_inside(model, make, roles, tmp_path):
    surrogate, test = problems.fit(multiop.OperatorData(make(40), **roles), model, 10), make(12, seed=1)
    result = multiop.report(surrogate, test, tmp_path / "report.html")
    page = BeautifulSoup((tmp_path / "report.html").read_text(encoding="utf-8"), "html.parser")
    assert result == surrogate.evaluate(test) and f"Sample {result['worst_sample']}:" in page.h3.text
    pictures = [base64.b64decode(image["src"].removeprefix("data:image/png;base64,")) for image in page("img")]
    assert len(pictures) == 6 and all(picture.startswith(b"\x89PNG") for picture in pictures)
    assert not page(["script", "link", "a"])


@pytest.mark.slow
def test_names_stay_text(run):
    arrays = {HOSTILE: np.arange(9.0), "kind": np.array(["<b>", "&", "'"] * 3), "<i>": 1 + np.arange(9.0)}
    data = multiop.OperatorData(arrays, params=[HOSTILE, "kind"], outputs="<i>")
    problems.fit(data, "ridge").save("model.safetensors")
    np.savez("<u>.npz", **arrays | {HOSTILE: 2 * arrays[HOSTILE]})
    run("report", "model.safetensors", "<u>.npz", "-o", "report.html")
    with open("report.html", encoding="utf-8") as file:  # noqa: PTH123
        page = BeautifulSoup(file, "html.parser")
    assert not page(["script", "i", "u"]) and f"'{HOSTILE}' lies outside" in page.text and "<u>.npz" in page.text
