"""What `adapt` changed, as a model's card records it."""

from wsi_npc.schema import Strict

_NOTABLE_LOSS, NOTABLE_DRIFT = 0.005, 0.05


class Check(Strict):
    """Balanced accuracy on labels that the head being tested had not been given."""

    on: str
    patches: int
    before: float
    after: float

    @property
    def is_worse(self) -> bool:
        return self.after < self.before - _NOTABLE_LOSS


class Adaptation(Strict):
    """`drift` and `relabelled` are shares of patches whose label changes.

    The first is estimated for the parent's training data, and the second counted on the new slides' unlabelled patches.
    """

    slides: int
    patches_by_class: dict[str, int]
    new_classes: list[str]
    checks: list[Check]
    drift: float
    relabelled: float | None = None

    @property
    def may_be_worse(self) -> bool:
        return self.drift > NOTABLE_DRIFT or any(check.is_worse for check in self.checks)

    def sentences(self) -> list[str]:
        counts = ", ".join(f"{count} {name}" for name, count in self.patches_by_class.items())
        lines = [f"The head was refitted with patches of {self.slides} slide{'s' * (self.slides > 1)}: {counts}."]
        if self.new_classes:
            lines.append(f"New classes: {', '.join(self.new_classes)}.")
        for check in self.checks:
            change = f"{check.before:.1%} before, {check.after:.1%} after{', which is worse' if check.is_worse else ''}"
            lines.append(f"Balanced accuracy on held-out labels of {check.on} ({check.patches} patches): {change}.")
        if not self.checks:
            lines.append("There were too few labels to hold any out, so the change is untested.")
        if self.relabelled is not None:
            lines.append(f"Of those slides' unlabelled patches, {self.relabelled:.0%} change their label.")
        lines.append(f"An estimated {self.drift:.0%} of patches like the parent's training data change their label.")
        if self.may_be_worse:
            lines.append("It may be worse than its parent. Compare the two with `wsi-npc evaluate` before you use it.")
        return lines
