import math

import pytest

from multiop.training.selection.forecast import CurvePoint, Forecast


def forecast_of(error_at, floor=0.0, steps=(100, 200, 400, 800), foreseen_at=None):
    """A step takes a ten-thousandth of the budget."""
    return Forecast([CurvePoint(n / 1e4, n, error_at(n), (foreseen_at or error_at)(n)) for n in steps], floor)


def test_a_power_law_is_continued_exactly_at_best_and_more_slowly_as_is_likely():
    forecast = forecast_of(lambda steps: steps**-0.7)
    assert forecast.at_best(0.92) == pytest.approx(10_000**-0.7)
    assert forecast.at_best(0.92) < forecast.likely(0.92) < 800**-0.7
    assert not forecast.is_flat


def test_no_forecast_goes_below_the_floor_of_a_basis():
    forecast = forecast_of(lambda steps: 1 / steps, floor=1e-3)
    assert forecast.at_best(0.9) == forecast.likely(0.9) == 1e-3


def test_a_flat_curve_promises_nothing():
    forecast = forecast_of(lambda steps: 0.3)
    assert forecast.is_flat and forecast.at_best(0.9) == 0.3


def test_a_network_that_is_warming_up_is_neither_flat_nor_hopeless():
    forecast = forecast_of(lambda steps: 1.0, steps=(5, 20, 50))
    assert not forecast.is_flat and forecast.at_best(0.9) < 0.01


def test_good_single_steps_give_hope_to_a_rollout_but_not_the_lead():
    forecast = forecast_of(lambda steps: 2.0, foreseen_at=lambda steps: 10 / steps)
    assert forecast.at_best(0.92) == pytest.approx(1e-3) and forecast.likely(0.92) == 2.0


@pytest.mark.parametrize("error", [0.0, math.inf])
def test_errors_of_zero_and_infinity_stay_so(error):
    assert forecast_of(lambda steps: error).likely(0.5) == error
