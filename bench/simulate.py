"""Seeded simulations of the intervals and tests. `python bench/simulate.py [DATA]` prints the docs' tables.

Trajectories have log-normal lengths with a mean of 25 steps. Each has its own pass rate, drawn from a beta distribution
with the given mean and intra-class correlation. DATA is a folder with devai-labels.csv and
swebench-verified-outcomes.csv.
"""

import sys
from itertools import combinations, product

import numpy as np
import pandas as pd

import agenteval as ae
from agenteval.stats.best import standings
from agenteval.stats.corrected import corrected_mean
from agenteval.stats.intervals import mean_interval
from agenteval.stats.paired import holm
from agenteval.stats.stopping import looks, trails


def lengths(random, count):
    return np.maximum(random.lognormal(np.log(25) - 0.32, 0.8, count).round().astype(int), 1)


def rates(random, count, mean, correlation):
    if not correlation:
        return np.full(count, mean)
    return random.beta(mean * (1 / correlation - 1), (1 - mean) * (1 / correlation - 1), count)


def wilson_width(passes, sizes):
    p, n = passes.sum() / sizes.sum(), sizes.sum()
    return 2 * 1.96 * np.sqrt(p * (1 - p) / n + (0.98 / n) ** 2) / (1 + 1.96**2 / n)


def coverage(count, mean, correlation, repeats):
    """How often the interval holds the true rate, and its width over Wilson's for independent steps."""
    random, rows = np.random.default_rng(0), []
    for _ in range(repeats):
        sizes = lengths(random, count)
        passes = random.binomial(sizes, rates(random, count, mean, correlation))
        found = ae.rate_interval(passes, sizes)
        rows.append((found.low <= mean <= found.high, found.high - found.low, wilson_width(passes, sizes)))
    covered, width, yardstick = np.mean(rows, axis=0)
    return covered, width / yardstick


def graded_coverage(count, mean, correlation, repeats):
    """The same for a score in quarters from 0 to 1, whose steps have this correlation."""
    random, covered = np.random.default_rng(0), 0
    for _ in range(repeats):
        groups = np.repeat(np.arange(count), lengths(random, count))
        scores = random.binomial(4, rates(random, count, mean, correlation / (4 - 3 * correlation))[groups]) / 4
        found = mean_interval(scores, groups, (0, 1))
        covered += found.low <= mean <= found.high
    return covered / repeats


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


def best_kept(runs, count, mean, correlation, repeats):
    """How often the set holds the first of so many equal runs, which is the hardest case for a true best."""
    random, kept = np.random.default_rng(0), 0
    for _ in range(repeats):
        passes, groups = models(random, count, [mean] * runs, correlation)
        sums = np.array([np.bincount(groups, one) for one in passes])
        kept += standings(sums, np.tile(np.bincount(groups), (runs, 1)).astype(float))[0].low <= 0
    return kept / repeats


def race(sums, sizes):
    """Runs take turns in the order of the rows. Gives the share of the requests that were made, and the pick."""
    leader, made, total = 0, sizes.sum(), len(sizes)
    for run in range(1, len(sums)):
        totals = np.array([sums[leader], sizes, sums[run], sizes], dtype=float)
        final = sums[leader].sum() / sizes.sum()
        done = next((done for done in looks(total) if trails(totals[:, :done], total, final)), total)
        made += sizes[:done].sum()
        leader = run if done == total and sums[run].sum() > sums[leader].sum() else leader
    return made / sizes.sum() / len(sums), leader


def early_stop_on_outcomes(path, repeats):
    """The mean share of the requests for 20 random systems, and how often the pick is within a point of the best."""
    table, random, rows = pd.read_csv(path, index_col=0).to_numpy(float), np.random.default_rng(0), []
    for _ in range(repeats):
        chosen = random.permutation(random.permutation(table)[:20], axis=1)
        share, pick = race(chosen, np.ones(table.shape[1]))
        rows.append((share, chosen[pick].mean() >= chosen.mean(axis=1).max() - 0.01 - 1e-9))
    return np.mean(rows, axis=0).tolist()


def early_stop_on_a_curve(count, repeats):
    """The same for 20 checkpoints, the last first, that rise from 20% to 60% by the tenth and then stay there."""
    random, rows = np.random.default_rng(0), []
    for _ in range(repeats):
        passes, groups = models(random, count, np.minimum(np.linspace(0.2, 1.044, 20), 0.6)[::-1], 0.05)
        sums, sizes = np.array([np.bincount(groups, one) for one in passes]), np.bincount(groups)
        share, pick = race(sums, sizes)
        rows.append((share, (sums.sum(axis=1).max() - sums[pick].sum()) / sizes.sum() <= 0.01))
    return np.mean(rows, axis=0).tolist()


def cell(function, *arguments, repeats):
    return " / ".join(f"{100 * function(*arguments, one, repeats):.1f}" for one in (0, 0.05, 0.2, 0.4))


def main():
    for count, mean in product((10, 30, 100), (0.5, 0.95)):
        cells = [cell(lambda *given: coverage(*given)[0], count, mean, repeats=10_000)]
        cells += [cell(one, count, mean, repeats=4000) for one in (graded_coverage, winners)]
        print(f"| {count} | {mean} | {' | '.join(cells)} | {coverage(count, mean, 0, 4000)[1]:.2f} |", flush=True)
    for count in (10, 30, 100):
        ten, power = winners(count, 0.5, 0.2, 500, [0] * 10), winners(count, 0.5, 0.05, 1000, (0, 0.1))
        print(f"{count} trajectories: a winner among ten equals {ten:.1%}; a gain of 10 points found {power:.1%}")
        for runs in (2, 10, 100):
            kept = [best_kept(runs, count, *one, 400) for one in ((0.5, 0), (0.5, 0.4), (0.95, 0.4))]
            print(f"  the best of {runs} is kept: {' / '.join(f'{100 * one:.1f}' for one in kept)}", flush=True)
        print("  requests and good picks on a curve:", early_stop_on_a_curve(count, 300))
    for folder in sys.argv[1:]:
        print("requests and good picks:", early_stop_on_outcomes(f"{folder}/swebench-verified-outcomes.csv", 2000))
        print(corrected(f"{folder}/devai-labels.csv", 2000))


if __name__ == "__main__":
    main()
