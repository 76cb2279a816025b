import re
import textwrap

import numpy as np
import problems

import multiop
from multiop.data.schema.layout import total_width
from multiop.models import MODEL_NAMES, MODELS, base
from multiop.training.selection import request


def test_the_example_in_the_guide_is_a_whole_model(monkeypatch, tmp_path):
    example = re.search(r"\n\n(    class .*?)\n\n(?=\S)", base.__doc__, re.DOTALL)[1]
    names = vars(base) | {"total_width": total_width, "__name__": __name__}
    exec(textwrap.dedent(example), names)
    monkeypatch.setitem(MODELS, "affine", names["Affine"])
    monkeypatch.setattr(request, "MODEL_NAMES", (*MODEL_NAMES, "affine"))

    data = multiop.OperatorData(problems.linear_arrays(100), inputs="u", outputs="y")
    surrogate = problems.fit(data, "affine", 300, options={"rank": 8})
    assert surrogate.describe()["training"]["validation_error"] < 0.05
    surrogate.save(tmp_path / "affine.safetensors")
    loaded = multiop.load(tmp_path / "affine.safetensors")
    np.testing.assert_array_equal(loaded.predict(data).y, surrogate.predict(data).y)
