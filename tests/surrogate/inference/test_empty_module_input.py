import numpy as np
import problems
import pytest
import torch

import multiop


def test_the_module_says_when_it_is_given_nothing():
    arrays = problems.labelled_arrays(12)
    module = problems.fit(problems.labelled(12), "ridge").to_torch()
    u = torch.tensor(arrays["u"], requires_grad=True)
    assert module({"u": u, "kind": arrays["kind"]})["y"].shape == (12, 16)
    with pytest.raises(multiop.MultiopError, match="'u' is empty"):
        module({"u": u[:0], "kind": "a"})
    with pytest.raises(multiop.MultiopError, match="'kind' is empty"):
        module({"u": u[0], "kind": []})
    with pytest.raises(multiop.MultiopError, match="no points"):
        module({"u": u, "kind": "a"}, at=np.zeros((0, 1)))
