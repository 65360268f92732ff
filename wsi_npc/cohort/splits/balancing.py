"""Sharing out indivisible units (patients, slides, sites) so that every bin gets its part of every class.

A first deal is improved by moving and swapping units. In order of weight, the cost counts empty bins, classes
absent from a bin, and how far each class's shares are from the targets.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from wsi_npc.geometry import Integers

Reals = NDArray[np.float64]

_POOL = 40  # units whose moves and swaps are all tried in one step
_MAX_STEPS = 200
_RESTARTS = 12  # for cohorts that fit in the pool, where the start matters
_PATIENCE = 3  # pools without a gain before a larger cohort is done
_SIZE_WEIGHT = 0.2  # of the number of units in a bin, against one class
_SLACK = 0.03  # per class: the balance given up so that another seed can give another test set
_ABSENCE_COST = 10.0
_EMPTY_BIN_COST = 1e7


@dataclass(frozen=True)
class Bins:
    shares: Reals
    needs: Reals  # how bad it is for a class to be absent from each bin

    @property
    def are_folds(self) -> bool:
        return bool(self.needs.min() == self.needs.max())


def assign(counts: Integers, bins: Bins, rng: np.random.Generator) -> Integers:
    """The bin of each unit, given `counts` of shape (units, classes) and at least as many units as bins."""
    amounts = np.column_stack([counts[:, counts.any(axis=0)], np.ones(len(counts))])
    if len(bins.shares) == 1:
        return np.zeros(len(counts), dtype=np.int64)
    if len(counts) > _POOL:
        return _Search(amounts, bins, _deal(_by_rarest_class(amounts, rng), bins)).improve(rng).places
    starts = [_deal(rng.permutation(len(counts)), bins) for _ in range(_RESTARTS)]
    searches = [_Search(amounts, bins, start).improve(rng) for start in starts]
    slack = 1e-6 if bins.are_folds else _SLACK * amounts.shape[1]
    good_enough = min(search.cost for search in searches) + slack
    return next(search.places for search in searches if search.cost <= good_enough)


def assign_patches(labels: Integers, bins: Bins, rng: np.random.Generator) -> Integers:
    """The bin of each patch. Patches weigh the same, so dealing them class by class is enough."""
    order = rng.permutation(len(labels))
    if bins.are_folds:  # one deal keeps their sizes equal too
        return _deal(order[np.argsort(labels[order], kind="stable")], bins)
    places = np.empty(len(labels), dtype=np.int64)
    for label in np.unique(labels):
        members = order[labels[order] == label]
        places[members] = _turns(len(members), bins)
    return places


def _turns(count: int, bins: Bins) -> Integers:
    """Bins in an order that gives each its share of any stretch, after one turn each, the neediest first."""
    quotas = np.ceil(bins.shares * count).astype(np.int64) + 1
    times = [(np.arange(quota) + 0.5) / share for quota, share in zip(quotas, bins.shares, strict=True)]
    for time, need in zip(times, bins.needs, strict=True):
        time[0] = -need
    return np.repeat(np.arange(len(quotas)), quotas)[np.argsort(np.concatenate(times), kind="stable")[:count]]


def _deal(order: Integers, bins: Bins) -> Integers:
    places = np.empty(len(order), dtype=np.int64)
    places[order] = _turns(len(order), bins)
    return places


def _by_rarest_class(amounts: Reals, rng: np.random.Generator) -> Integers:
    carriers = (amounts > 0).sum(axis=0)
    rarest = np.where(amounts > 0, carriers, np.inf).argmin(axis=1)
    return np.lexsort((rng.random(len(amounts)), rarest, carriers[rarest]))


class _Search:
    """The last column of `amounts` is all ones, so that the bins' sizes are balanced like one more class."""

    def __init__(self, amounts: Reals, bins: Bins, places: Integers) -> None:
        self.amounts, self.bins, self.places = amounts, bins, places
        self.totals = amounts.sum(axis=0)
        self.held = np.zeros((len(bins.shares), amounts.shape[1]))
        np.add.at(self.held, places, amounts)
        classes = amounts.shape[1] - 1
        self.spread_weights = np.array([1.0] * classes + [_SIZE_WEIGHT])
        self.absence_weights = np.array([_ABSENCE_COST] * classes + [_EMPTY_BIN_COST * (classes + 1)])
        self.cost = float(self._cost(self._faults(self.held, np.arange(len(self.held))).sum(axis=1)))

    def improve(self, rng: np.random.Generator) -> "_Search":
        units = len(self.amounts)
        # Units that hold much of a class matter most, so they are drawn most often.
        weights = (self.amounts / self.totals).sum(axis=1)
        weights /= weights.sum()
        failures = 0
        for _ in range(_MAX_STEPS):
            pool = np.arange(units) if units <= _POOL else rng.choice(units, _POOL, replace=False, p=weights)
            failures = 0 if self._step(pool) else failures + 1
            if failures == (1 if units <= _POOL else _PATIENCE):
                break
        return self

    def _step(self, pool: Integers) -> bool:
        """Make the best move or swap within the pool, if it gains anything."""
        every_bin = np.arange(len(self.held))
        first, second = pool[np.array(np.triu_indices(len(pool), 1))]
        movers = np.concatenate([first, np.repeat(pool, len(every_bin))])
        sources = self.places[movers]
        targets = np.concatenate([self.places[second], np.tile(every_bin, len(pool))])
        flows = self.amounts[movers]
        flows[: len(second)] -= self.amounts[second]
        faults = self._faults(self.held, every_bin)
        costs = self._cost(
            faults.sum(axis=1, keepdims=True)
            + (self._faults(self.held[sources] - flows, sources) - faults[:, sources])
            + (self._faults(self.held[targets] + flows, targets) - faults[:, targets])
        )
        costs[sources == targets] = np.inf
        best = int(costs.round(9).argmin())  # rounding settles ties alike on every machine
        if costs[best] > self.cost - 1e-6:
            return False
        self.places[movers[best]] = targets[best]
        if best < len(second):
            self.places[second[best]] = sources[best]
        self.held[sources[best]] -= flows[best]
        self.held[targets[best]] += flows[best]
        self.cost = float(costs[best])
        return True

    def _faults(self, held: Reals, bins: Integers) -> Reals:
        """For each bin and class: the squared miss of its share, and the need that its absence leaves unmet."""
        misses = held / self.totals - self.bins.shares[bins, None]
        return np.stack([misses**2, (held == 0) * self.bins.needs[bins, None]])

    def _cost(self, faults: Reals) -> Reals:
        # Among folds a class's second bin counts most: without it, one fold has none of the class to train on.
        unmet = faults[1] ** 2 if self.bins.are_folds else faults[1]
        absence = (unmet * self.absence_weights).sum(axis=-1)
        return np.asarray(absence + (np.sqrt(faults[0].clip(0)) * self.spread_weights).sum(axis=-1))
