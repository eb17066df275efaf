"""Intervals and tests. Each takes one value for each task: repeats are not independent evidence.

numpy and scipy load only for what the standard library lacks, since they take as long as 30 trials.
"""

from __future__ import annotations

import math
from bisect import bisect, bisect_left
from collections.abc import Sequence
from functools import lru_cache
from itertools import accumulate
from statistics import NormalDist, fmean
from typing import TYPE_CHECKING, NamedTuple

from msgspec import Struct

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

ALPHA = 0.05
POWER = 0.8
FEW_TASKS = 14
"""Up to here, every way to flip the signs is tried. Beyond, as many are drawn."""
MANY_TASKS = 100
"""Beyond this, the normal curve stands in for flipping signs."""
_NORMAL = NormalDist()


class Estimate(Struct, frozen=True):
    """A figure with its 95% interval. An end is None where the tasks are too few to place it.

    A mean has no interval: none can allow for a rare large value that the run did not meet.
    """

    value: float
    low: float | None = None
    high: float | None = None


def typical(values: Sequence[float]) -> Estimate:
    """The median. Its interval holds for data of any shape, and needs six values."""
    return quantile(sorted(values), 0.5, len(values))


def share(rates: Sequence[float]) -> Estimate:
    """The mean of rates between 0 and 1, with Clopper and Pearson's interval."""
    count, passed = len(rates), math.fsum(rates)
    if count < 2:
        return Estimate(rates[0], 0.0, 1.0)
    if not 0 < passed < count:
        bound = (ALPHA / 2) ** (1 / count)
        return Estimate(1.0, bound, 1.0) if passed else Estimate(0.0, 0.0, 1 - bound)
    from scipy.special import betaincinv

    low = betaincinv(passed, count - passed + 1, ALPHA / 2)
    high = betaincinv(passed + 1, count - passed, 1 - ALPHA / 2)
    return Estimate(passed / count, float(low), float(high))


def share_difference(differences: Sequence[float]) -> Estimate:
    """Bonett and Price's interval: one more task each way, so that ties do not pass for proof."""
    count, centre = len(differences), fmean(differences)
    if count < 2:
        return Estimate(centre, -1.0, 1.0)
    from scipy.special import stdtrit

    padded = [*differences, -1.0, 1.0]
    middle = fmean(padded)
    reach = float(stdtrit(count + 1, 1 - ALPHA / 2)) * _spread(padded) / math.sqrt(count + 2)
    low, high = min(middle - reach, centre), max(middle + reach, centre)
    return Estimate(centre, max(low, -1.0), min(high, 1.0))


def quantile(ordered: Sequence[float], level: float, tasks: int) -> Estimate:
    """A quantile of all trials. Its interval counts only the tasks as evidence."""

    def at(level: float) -> float:
        below, part = divmod(round(level * (len(ordered) - 1), 6), 1)
        lower, upper = ordered[int(below)], ordered[min(int(below) + 1, len(ordered) - 1)]
        return lower + part * (upper - lower)

    if tasks < 2:
        return Estimate(at(level))
    first, last = _enclosing_ranks(level, tasks)
    return Estimate(
        at(level),
        at((first - 1) / (tasks - 1)) if first else None,
        at(last / (tasks - 1)) if last < tasks else None,
    )


@lru_cache
def _enclosing_ranks(level: float, count: int) -> tuple[int, int]:
    """How many values fall below a quantile is binomial. These are the ends of its interval."""

    def chance(below: int) -> float:
        ways = math.lgamma(count + 1) - math.lgamma(below + 1) - math.lgamma(count - below + 1)
        return math.exp(ways + below * math.log(level) + (count - below) * math.log(1 - level))

    at_most = list(accumulate(map(chance, range(count))))
    return bisect(at_most, ALPHA / 2), bisect(at_most, 1 - ALPHA / 2)


def pass_at(k: int, passed: int, trials: int) -> float:
    """The chance that at least one of k tries passes, estimated without bias."""
    return 1 - math.comb(trials - passed, k) / math.comb(trials, k)


def pass_all(k: int, passed: int, trials: int) -> float:
    """The chance that all of k tries pass."""
    return math.comb(passed, k) / math.comb(trials, k)


def p_value(differences: Sequence[float], *, continuous: bool) -> float | None:
    """Two-sided, for paired differences. None if there is nothing to test.

    If two contestants are alike, each difference could as well have had the other sign, whatever
    the skew or the ties. On pass or fail this is McNemar's exact test, and on `continuous` data
    Wilcoxon's, so that one pause of the machine neither makes a gap nor hides one.
    """
    untied = [difference for difference in differences if difference]
    if len(differences) < 2 or not untied:
        return None
    count = len(differences)
    if continuous and count <= FEW_TASKS and min(differences) < max(differences):
        # So few signs could never outweigh the correction, however large the gap in time.
        from scipy.special import stdtr

        t = abs(fmean(differences)) * math.sqrt(count) / _spread(differences)
        return 2 * float(stdtr(count - 1, -t))
    import numpy as np

    data = np.array(signed_ranks(untied) if continuous else untied, dtype=float)
    data /= np.abs(data).max()
    total = abs(float(data.sum()))
    z = total / math.sqrt(float(data @ data))
    if len(data) > MANY_TASKS:
        return math.erfc(z / math.sqrt(2))
    flipped = data.sum() - 2 * (_subsets(len(data)) @ data)
    found = float(np.mean(np.abs(flipped) >= total - 1e-9))
    return min(found, 2 * math.exp(-z * z / 2))  # Hoeffding's bound is finer than the draws.


def signed_ranks(values: Sequence[float]) -> list[float]:
    """Each value's rank by size, with its sign. Ties share their mean rank."""
    sizes = sorted(map(abs, values))
    ranks = ((bisect_left(sizes, abs(v)) + bisect(sizes, abs(v)) + 1) / 2 for v in values)
    return [math.copysign(rank, v) if v else 0.0 for rank, v in zip(ranks, values, strict=True)]


def holm(p_values: Sequence[float | None]) -> list[float | None]:
    """Corrected so that the chance of any false verdict among them all is at most `ALPHA`."""
    tested = sorted((p, place) for place, p in enumerate(p_values) if p is not None)
    corrected: list[float | None] = [None] * len(p_values)
    highest = 0.0
    for rank, (p, place) in enumerate(tested):
        corrected[place] = highest = max(highest, min(1.0, p * (len(tested) - rank)))
    return corrected


def more_tasks_needed(
    differences: Sequence[float], tests: int, *, is_score: bool = False
) -> int | None:
    """About how many more would show a gap of the size seen. None if none was seen."""
    count, gap = len(differences), abs(fmean(differences))
    if count < 2 or gap <= 1e-9 * max(map(abs, differences)):
        return None
    level, z = ALPHA / max(tests, 1), _NORMAL.inv_cdf
    by_noise = ((z(1 - level / 2) + z(POWER)) * _spread(differences) / gap) ** 2
    by_signs = (1 - math.log2(level)) * count / sum(map(bool, differences))
    if is_score:  # However steady the gap, `share_difference` must clear the two tasks it adds.
        by_signs = max(by_signs, z(1 - ALPHA / 2) * math.sqrt(2) / gap)
    more = max(math.ceil(max(by_noise, by_signs)) - count, math.ceil(count / 4))
    return round(more, 2 - len(str(more)))


class Split(NamedTuple):
    """One task's passes and tries, in an old run and in a new one."""

    old_passed: int
    old: int
    new_passed: int
    new: int

    @property
    def drop(self) -> float:
        return self.old_passed / self.old - self.new_passed / self.new


def chance_of_drop(splits: Sequence[Split]) -> float:
    """That the new run passes so seldom, if each task is as likely to pass as it was.

    This is the exact Cochran-Mantel-Haenszel test, and for one task Fisher's. It speaks of these
    tasks alone, so here every repeat is evidence.
    """
    import numpy as np

    chances, seen = np.ones(1), 0
    for old_passed, old, new_passed, new in splits:
        passed = old_passed + new_passed
        possible = range(max(passed - old, 0), min(passed, new) + 1)
        ways = [math.comb(new, k) * math.comb(old, passed - k) for k in possible]
        total = sum(ways)
        chances = np.convolve(chances, [way / total for way in ways])
        seen += new_passed - possible.start
    return float(chances[: seen + 1].sum())


def _spread(values: Sequence[float]) -> float:
    """`statistics.stdev` works in fractions, which is slow."""
    centre = fmean(values)
    return math.hypot(*(value - centre for value in values)) / math.sqrt(len(values) - 1)


@lru_cache(maxsize=2)
def _subsets(count: int) -> NDArray[np.float64]:
    """Rows of 0 and 1, the empty subset first. Seeded, so that a folder has one report."""
    import numpy as np

    if count <= FEW_TASKS:
        return (np.arange(2**count)[:, None] >> np.arange(count) & 1).astype(float)
    rows = np.random.default_rng(0).integers(0, 2, (2**FEW_TASKS, count), dtype=np.uint8)
    rows[0] = 0
    return rows.astype(float)
