"""Seeded simulations of the intervals and tests. `python bench/simulate.py [LABELS.csv]` prints the docs' tables.

Trajectories have log-normal lengths with a mean of 25 steps. Each has its own pass rate, drawn from a beta distribution
with the given mean and intra-class correlation.
"""

import sys
from itertools import combinations, product

import numpy as np
import pandas as pd
from scipy import stats

import agenteval as ae
from agenteval.stats.corrected import corrected_mean
from agenteval.stats.intervals import mean_interval
from agenteval.stats.paired import holm


def lengths(random, count):
    return np.maximum(random.lognormal(np.log(25) - 0.32, 0.8, count).round().astype(int), 1)


def rates(random, count, mean, correlation):
    if not correlation:
        return np.full(count, mean)
    return random.beta(mean * (1 / correlation - 1), (1 - mean) * (1 / correlation - 1), count)


def design_effect_width(passes, sizes):
    """The yardstick: Wilson's interval with the estimated design effect and Student's t."""
    count, total = len(sizes), sizes.sum()
    p, t = passes.sum() / total, stats.t.ppf(0.975, count - 1)
    variance = count / (count - 1) * np.square(passes - p * sizes).sum() / total**2
    n = min(p * (1 - p) / variance, total) if variance else total
    return 2 * t * np.sqrt(p * (1 - p) / n + (t / (2 * n)) ** 2) / (1 + t**2 / n)


def coverage(count, mean, correlation, repeats):
    """How often the interval holds the true rate, and its width over the yardstick's."""
    random, rows = np.random.default_rng(0), []
    for _ in range(repeats):
        sizes = lengths(random, count)
        passes = random.binomial(sizes, rates(random, count, mean, correlation))
        found = ae.rate_interval(passes, sizes)
        rows.append((found.low <= mean <= found.high, found.high - found.low, design_effect_width(passes, sizes)))
    covered, width, yardstick = np.mean(rows, axis=0)
    return covered, width / yardstick


def models(random, count, means, correlation):
    """Each model's passes. A model has its own trajectory rates, but repeats a shared result on half of the steps."""
    groups = np.repeat(np.arange(count), lengths(random, count))
    shared, repeated = random.random(len(groups)), random.random(len(groups)) < 0.5
    draws = (np.where(repeated, shared, random.random(len(groups))) for _ in means)
    return [d < rates(random, count, m, correlation)[groups] for d, m in zip(draws, means, strict=True)], groups


def winners(count, mean, correlation, repeats, gains=(0, 0)):
    """How often any pair of these models gets a winner."""
    random, found = np.random.default_rng(0), 0
    for _ in range(repeats):
        passes, groups = models(random, count, [mean + gain for gain in gains], correlation)
        found += holm([ae.paired_difference(a, b, groups).p_value for a, b in combinations(passes, 2)]).min() < 0.05
    return found / repeats


def corrected(path, repeats, labels=100):
    """Coverage and width on a sheet of real labels, when only so many of the human ones are kept."""
    sheet, random, rows = pd.read_csv(path), np.random.default_rng(0), []
    human, judge = ((sheet[rater] == "pass").to_numpy(float) for rater in ("human", "judge"))
    groups = sheet.groupby(["agent", "task"]).ngroup().to_numpy()
    for _ in range(repeats):
        kept = random.permutation(len(sheet)) < labels
        both = corrected_mean(judge, np.where(kept, human, np.nan), groups, (0, 1))
        alone = mean_interval(human[kept], groups[kept], (0, 1))
        rows.append([(one.low <= human.mean() <= one.high, one.high - one.low) for one in (both, alone)])
    return dict(zip(["corrected", "alone"], np.mean(rows, axis=0).tolist(), strict=True))


def main():
    print("| trajectories | rate | correlation | coverage | width | false winners |\n" + "| --- " * 6 + "|")
    for count, mean, correlation in product((10, 30, 100), (0.5, 0.95), (0, 0.05, 0.2, 0.4)):
        covered, width = coverage(count, mean, correlation, 10_000)
        false = winners(count, mean, correlation, 4000)
        print(f"| {count} | {mean} | {correlation} | {covered:.1%} | {width:.2f} | {false:.1%} |", flush=True)
    for count in (10, 30, 100):
        ten, power = winners(count, 0.5, 0.2, 500, [0] * 10), winners(count, 0.5, 0.05, 1000, (0, 0.1))
        print(f"{count} trajectories: a winner among ten equals {ten:.1%}; a gain of 10 points found {power:.1%}")
    for path in sys.argv[1:]:
        print(corrected(path, 2000))


if __name__ == "__main__":
    main()
