"""Warnings that a reader of an audit needs before trusting its figures."""

from collections.abc import Iterator, Sequence

from askance.camera.attacks.base import Attack
from askance.camera.auditing.outcomes import PART_OF_VIDEO, Outcomes
from askance.camera.detections import plain_class
from askance.monitoring.thresholds import units_needed


def caveats(outcomes: Outcomes, attacks: Sequence[Attack], watched: Sequence[str] | None) -> Iterator[str]:
    yield from outcomes.counter.notes
    if outcomes.unit == PART_OF_VIDEO:
        yield (
            f"The video is so short that it was cut into {outcomes.resampling.unit_count} parts which are "
            "not independent. The intervals are too narrow, and the figures hold for this scene only."
        )
    for target in dict.fromkeys(attack.goal.target for attack in attacks):
        if watched and plain_class(target) not in map(plain_class, watched):
            yield f"The monitors do not watch the class {target!r}, which is attacked. Name it in --classes."
    for attack in attacks:
        attempted = outcomes.attempted(attack.text).sum()
        if not attempted:
            yield (
                f"{attack.text} had nothing to attack: no frame suits {attack.goal}. "
                "Check the model and --goal."
            )
        elif not outcomes.succeeded(attack.text).any():
            yield f"{attack.text} never succeeded, so there is nothing for a monitor to catch."
        if by_chance := outcomes.succeeded_unchanged(attack.text).sum():
            yield (
                f"The detector's answers vary: asked again about the clean frames, it gave {attack.text} "
                f"what it wanted in {by_chance:,} of {attempted:,}. That much success needs no attack."
            )


def threshold_notes(outcomes: Outcomes, calibration: Outcomes | None, asked: float, met: float) -> list[str]:
    """`asked` and `met` are false-alarm budgets, in percent."""
    if met == asked:
        return [f"In calibration, {note}" for note in calibration.counter.notes] if calibration else []
    return [
        f"A threshold for {asked:g}% false alarms needs {units_needed(asked):,} independent observations, "
        f"and each frame here has {outcomes.resampling.unit_count - 1:,} others. The share caught is for a "
        f"budget of {met:.1f}%. Use more data, or --calibrate-on."
    ]
