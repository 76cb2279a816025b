import math

import numpy as np
import pytest

from multiop import MultiopError
from multiop.analysis.questions.distributions import as_variations, parse_variation

SHARES = (np.arange(100_000) + 0.5) / 100_000


@pytest.mark.parametrize(
    ("text", "mean", "deviation"),
    [
        ("-0.4:0.4", 0, 0.8 / 12**0.5),
        ("uniform(1, 3)", 2, 2 / 12**0.5),
        ("normal(0.48,0.025)", 0.48, 0.025),
        ("log-normal(2,0.5)", 2, 0.5),
        ("triangular(0,1,4)", 5 / 3, (13 / 18) ** 0.5),
        ("weibull(2,3)", 3 * math.gamma(1.5), 3 * (1 - math.pi / 4) ** 0.5),
    ],
)
def test_a_distribution_has_its_moments(text, mean, deviation):
    values = parse_variation(f"p={text}").ppf(SHARES)
    assert (values.mean(), values.std()) == pytest.approx((mean, deviation), abs=1e-4)


def test_log_ranges_and_labels_are_even():
    for text in ("p=1e-3:10:log", "p=log(1e-3,10)"):
        assert parse_variation(text).ppf(np.array([0, 0.5, 1])) == pytest.approx([1e-3, 0.1, 10])
    assert parse_variation("p=oak, ash").ppf(np.array([0, 0.49, 0.5, 1])).tolist() == ["oak", "oak", "ash", "ash"]
    assert as_variations({"p": (1, 2), "q": ["oak", "ash"]}) == as_variations(["p=1:2", "q=oak,ash"])


@pytest.mark.parametrize(
    "text",
    ["p", "p=1", "p=2:1", "p=0:1:log", "p=normal(1)", "p=normal(1,-1)", "p=cauchy(0,1)", "p=0:inf", "p=normal(1,2"],
)
def test_a_bad_variation_is_refused(text):
    with pytest.raises(MultiopError, match="'p'"):
        parse_variation(text)
