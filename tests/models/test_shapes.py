import problems
import pytest
from jaxtyping import TypeCheckError

from multiop.models import MODELS


def test_these_tests_check_the_annotated_shapes():
    model, samples = problems.built(MODELS["pod-mno"], problems.advection(5))
    with pytest.raises(TypeCheckError, match="alpha"):
        model(samples.u, samples.alpha[:4])
