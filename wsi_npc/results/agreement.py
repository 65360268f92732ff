"""How far readers agree with the model and with each other."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

from wsi_npc.results.reviews import Review

Pair = tuple[str, str]


@dataclass(frozen=True)
class Agreement:
    """`pairs` has the two calls of each slide that both made one for."""

    first: str
    second: str
    pairs: list[Pair]

    @property
    def share(self) -> float:
        return sum(one == other for one, other in self.pairs) / len(self.pairs)

    @property
    def kappa(self) -> float | None:
        """Cohen's, unweighted. It is undefined where both always make the same one call."""
        firsts, seconds = (Counter(calls) for calls in zip(*self.pairs, strict=True))
        by_chance = sum(firsts[call] * seconds[call] for call in firsts) / len(self.pairs) ** 2
        return (self.share - by_chance) / (1 - by_chance) if by_chance < 1 else None


def agreements(reviews: Sequence[Review]) -> list[Agreement]:
    """Each reader against the model's calls as they stood, then each two readers. Blinded calls also count apart."""
    by_reader: dict[str, dict[tuple[str, str], Review]] = {}
    for review in sorted(reviews, key=lambda review: review.reader):
        by_reader.setdefault(review.reader, {})[review.slide_id, review.scan] = review
    found = []

    def add(first: str, second: str, calls: list[tuple[str | None, str | None]]) -> None:
        if pairs := [(one, other) for one, other in calls if one and other]:
            found.append(Agreement(first, second, pairs))

    for reader, own in by_reader.items():
        add(reader, "The model", [(review.call, review.model_call) for review in own.values()])
        add(f"{reader}, blinded", "The model", [(review.blinded_call, review.model_call) for review in own.values()])
    for (first, ones), (second, others) in combinations(by_reader.items(), 2):
        both = [(ones[scan], others[scan]) for scan in ones if scan in others]
        add(first, second, [(one.call, other.call) for one, other in both])
        add(f"{first}, blinded", f"{second}, blinded", [(one.blinded_call, other.blinded_call) for one, other in both])
    return found


def disagreements(reviews: Sequence[Review]) -> list[list[Review]]:
    """The reviews of each scan that was given more than one call, the model's and blinded ones included."""
    by_scan: dict[tuple[str, str], list[Review]] = {}
    for review in reviews:
        if review.call:
            by_scan.setdefault((review.slide_id, review.scan), []).append(review)

    def calls(group: list[Review]) -> set[str]:
        return {call for review in group for call in (review.call, review.blinded_call, review.model_call) if call}

    return [group for group in by_scan.values() if len(calls(group)) > 1]
