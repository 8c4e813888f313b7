"""The reward model's parts and the compiled visits, each against a plain twin or a planted answer."""

import numpy as np
import pandas as pd
import pytest
from benchmarks import made_logs
from scipy.optimize import minimize
from scipy.stats import nbinom

import replay
from replay.models import gamma
from replay.models.factors import ADJUSTMENT_SD, MOST_EXPOSURES, Factors
from replay.models.greedy_check import greedy_ratios
from replay.models.poisson import Term, fit_poisson
from replay.models.visit_sample import VisitSample
from replay.simulate.cells import make_cells
from replay.simulate.simulator import Schedule, Simulator
from replay.simulate.visits import ReturningVisits, VisitPool

from .test_identification import analyse, rng


def test_the_poisson_regression_is_the_negative_binomial_fit_where_each_item_has_one_row():
    own, rows = rng(), 2_000
    covariates, exposure = own.standard_normal((rows, 2)), own.uniform(20, 200, rows)
    reward = own.poisson(exposure * np.exp(-3 + covariates @ [0.5, -0.2]) * own.gamma(4, 1 / 4, rows)).astype(float)
    fit = fit_poisson({"x": Term.of_values(covariates, 100.0)}, reward, exposure, np.arange(rows))
    design = np.column_stack([np.ones(rows), covariates])
    shape = gamma.fit(exposure * np.exp(design @ fit.mean), reward).shape

    def negative_log_likelihood(beta):
        return -nbinom.logpmf(reward, shape, shape / (shape + exposure * np.exp(design @ beta))).sum()

    plain = minimize(negative_log_likelihood, [-3, 0, 0], method="Nelder-Mead", options={"xatol": 1e-5})
    assert fit.mean == pytest.approx(plain.x, abs=2e-3) and 3 < shape < 5.5
    step = np.array([0, 1e-2, 0])
    curvature = (sum(negative_log_likelihood(plain.x + sign * step) for sign in (1, -1)) - 2 * plain.fun) / 1e-4
    assert np.linalg.inv(fit.covariance)[1, 1] == pytest.approx(curvature, rel=0.02)


def test_the_logging_policys_odds_are_the_planted_ones():
    own, rows = rng(), 60_000
    probabilities = own.dirichlet(np.full(6, 2.0), 3)
    device = own.integers(3, size=rows)
    item = np.argmax(probabilities.cumsum(axis=1)[device] > own.random((rows, 1)), axis=1)
    log = pd.DataFrame({"device": np.array(list("abc"))[device], "item": item, "click": own.random(rows) < 0.1})
    errors = analyse(log).policy.logged_log_odds - np.log(probabilities / probabilities.mean(axis=0))[device, item]
    assert np.sqrt(np.mean(errors**2)) < 0.1


@pytest.mark.parametrize("continuation", [1.0, 0.3])
def test_compiled_visits_earn_what_a_plain_loop_over_them_does(continuation):
    """`first` shows the first two eligible items. Every visit comes once, and has a user of its own."""
    own, visits = rng(), 400
    lists = [sorted(own.choice(6, 3, replace=False).tolist()) for _ in range(visits)]
    log = pd.DataFrame(
        {"item": [listed[0] for listed in lists], "click": own.random(visits) < 0.2, "candidates": lists}
    )
    data = analyse(log, pd.DataFrame({"item": range(6)})).data
    rates, positions = np.linspace(0.6, 0.1, 6, dtype=np.float32), np.array([1.0, 0.7])
    multipliers = own.uniform(0.5, 2, (visits, 6))

    cell = make_cells(["first"], ["none"])[0]
    environment = ReturningVisits(
        VisitPool.of(data, VisitSample.whole(np.arange(visits)), 1.0, False, False), cell, None
    )
    simulator = Simulator(cell, None, 6, None, Schedule(2), positions, environment)
    simulator.start(0, 0)
    simulator.set_rates(np.array([rates, rates]))
    factors = Factors(positions, *[np.ones(1)] * 5, np.ones(MOST_EXPOSURES + 1), continuation, frailty=0.5)
    environment.reset(factors, multipliers, np.arange(visits))

    expected = 0.0
    for visit, (top, second, _) in enumerate(lists):
        first_rate = min(rates[top] * multipliers[visit, top], 1)
        second_rate = min(rates[second] * multipliers[visit, second] * 0.7 * (1 - first_rate) ** 0.5, 1)
        expected += first_rate + second_rate * (1 - first_rate + continuation * first_rate)
    assert simulator.advance(np.array([visits]))[0] == pytest.approx(expected, rel=1e-5)


def sharp_tastes(rows=8_000):
    """A uniform log in which each visitor always clicks the item of their largest attribute, and no other."""
    own = rng()
    attributes, item = own.standard_normal((rows, 8)).round(2), own.integers(8, size=rows)
    return pd.DataFrame(attributes).add_prefix("x").assign(item=item, click=item == attributes.argmax(axis=1))


def test_the_log_corrects_the_model_on_the_picks_that_it_ranks_first(monkeypatch):
    model = analyse(sharp_tastes()).model
    ratios = greedy_ratios(model, 1, rng())
    halved = [type(draw)(draw.rates / 2, *list(vars(draw).values())[1:]) for draw in model._draws]
    monkeypatch.setitem(vars(model), "_draws", halved)
    assert 0.95 < ratios.mean() < 1.3 and greedy_ratios(model, 1, rng()).mean() > 1.5


def test_a_lift_is_not_capped_as_if_production_were_known_exactly():
    """Production earns 1/8, but this log's rate is higher by chance. The bandit could earn nearly 1."""
    log = sharp_tastes()
    log = log.drop(log.index[~log["click"]][:600])
    row = replay.run(log, policies="contextual", clusters="none", rounds=2_000, replicates=50, jobs=1).iloc[0]
    assert row["ctr_high"] == 1 and row["lift_high"] + 1 > 1.03 / log["click"].mean()


def test_the_best_items_rate_stays_uncertain_when_it_was_shown_only_to_visitors_whom_it_suits(tmp_path):
    """The items look alike once the context is adjusted for, although a few are nearly twice as good for everyone."""
    made = made_logs.served_by_taste(np.random.default_rng([101, 1]), tmp_path)
    model = analyse(made.log, made.items).model
    rates = np.array([model.sample(number).rates[-1] for number in range(model.draw_count)])
    best_over_median = rates.max(axis=1) / np.median(rates, axis=1)
    assert made.rates.max() / np.median(made.rates) > 1.7 and np.median(best_over_median) > 1.2


def test_a_contextual_forecast_allows_for_the_confounding_that_the_model_may_have_missed():
    """Production shows item 0 mostly to the visitors who click most, but it is the best item for everyone."""
    own, rows = rng(), 20_000
    is_keen = own.random(rows) < 0.2
    item = np.where(own.random(rows) < np.where(is_keen, 0.9, 0.05), 0, own.integers(1, 4, rows))
    click = own.random(rows) < np.where(is_keen, 0.2, 0.02) * np.where(item == 0, 2, 1)
    model = analyse(pd.DataFrame({"item": item, "tier": np.where(is_keen, "keen", "idle"), "click": click})).model
    planted_adjustment = np.where(is_keen, 0.2, 0.02)[item == 0].mean() / np.where(is_keen, 0.2, 0.02).mean()
    spread = np.log(greedy_ratios(model, 1, rng())).std()
    assert spread == pytest.approx(ADJUSTMENT_SD * np.log(planted_adjustment), rel=0.2)


def test_the_doubly_robust_estimate_uses_the_context():
    log = sharp_tastes()
    best = log.filter(like="x").to_numpy().argmax(axis=1)
    table = replay.estimate(log, pd.DataFrame(0.8 * np.eye(8)[best] + 0.2 / 8).rename(columns=str))
    table = table.set_index("estimator")
    width = table["ctr_high"] - table["ctr_low"]
    assert table["ctr"]["dr"] == pytest.approx(0.8 + 0.2 / 8, abs=0.03) and width["dr"] < 0.5 * width["ips"]


def test_with_many_items_the_doubly_robust_estimate_shares_strength_within_categories():
    from benchmarks.estimators import many_items

    runs = pd.DataFrame(map(many_items, range(2)))
    assert runs["error"].abs().max() < 0.1 and runs["half-width"].max() < 0.2
