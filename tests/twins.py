"""Each policy as its definition reads, over all arms, sharing no code with the kernels."""

import math

import numpy as np
from scipy import integrate, special, stats


def means(shown, reward):
    return np.divide(reward, shown, out=np.zeros(len(shown)), where=shown > 0)


def ucb1(shown, reward):
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(shown > 0, means(shown, reward) + np.sqrt(2 * np.log(max(shown.sum(), 1)) / shown), np.inf)


def bayes_ucb(shown, reward):
    return stats.beta.ppf(1 - 1 / (shown.sum() + 1), 1 + reward, 1 + shown - reward)


def kl_ucb(shown, reward):
    mean = means(shown, reward)
    low, high = mean.copy(), np.ones(len(shown))
    for _ in range(50):
        middle = (low + high) / 2
        divergence = special.rel_entr(mean, middle) + special.rel_entr(1 - mean, 1 - middle)
        allowed = shown * divergence <= np.log(max(shown.sum(), 1))
        low, high = np.where(allowed, middle, low), np.where(allowed, high, middle)
    return np.where(shown > 0, low, np.inf)


def best(index):
    return set(np.flatnonzero(index >= index.max() - 1e-11))


def thompson_chances(shown, reward):
    """Each arm's chance of the highest draw, by integration."""
    x = np.linspace(0, 1, 20_001)[1:-1]
    posterior = stats.beta(1 + reward[:, None], 1 + (shown - reward)[:, None])
    below = np.maximum(posterior.logcdf(x), -700)
    chances = integrate.trapezoid(np.exp(posterior.logpdf(x) + below.sum(axis=0) - below), x)
    return chances / chances.sum()


class UCB2:
    """With explicit epoch numbers, as in the paper."""

    def __init__(self, arms, alpha):
        self.alpha, self.epochs, self.streak = alpha, [0] * arms, []

    def tau(self, epoch):
        return math.ceil((1 + self.alpha) ** epoch) if self.alpha else epoch + 1

    def allowed(self, shown, reward):
        if self.streak:
            return {self.streak[-1]}
        if not shown.all():
            return set(np.flatnonzero(shown == 0))
        tau = np.array([self.tau(epoch) for epoch in self.epochs])
        return best(reward / shown + np.sqrt((1 + self.alpha) * np.log(np.e * shown.sum() / tau) / (2 * tau)))

    def follow(self, arm, shown):
        while shown[arm] and not self.streak:
            self.streak = [arm] * (self.tau(self.epochs[arm] + 1) - self.tau(self.epochs[arm]))
            self.epochs[arm] += 1
        self.streak = self.streak[1:]


def assert_follows(observed, chances):
    """A chi-squared test, with the rare outcomes pooled."""
    observed, expected = np.asarray(observed, float), np.asarray(chances) * np.sum(observed)
    rare = expected < 10
    observed, expected = (np.append(values[~rare], values[rare].sum() + 10) for values in (observed, expected))
    assert stats.chisquare(observed, expected * observed.sum() / expected.sum()).pvalue > 1e-4
