"""What a reader of an audit must know before trusting its figures."""

from collections.abc import Iterator, Sequence

from askance.camera.attacks.kinds import Attack
from askance.camera.auditing.evidence import Evidence
from askance.camera.auditing.gathering import PART_OF_VIDEO
from askance.camera.detections import plain_class


def caveats(evidence: Evidence, attacks: Sequence[Attack], watched: Sequence[str] | None) -> Iterator[str]:
    if evidence.unit == PART_OF_VIDEO:
        yield (
            f"The video is so short that it was cut into {evidence.resampling.unit_count} parts which are "
            "not independent. The intervals are too narrow, and the figures hold for this scene only."
        )
    target = attacks[0].goal.target
    if watched and plain_class(target) not in map(plain_class, watched):
        yield f"The monitors do not watch the class {target!r}, which is attacked. Name it in --classes."
    for attack in attacks:
        series = evidence.series[attack.text]
        if not series.tried.any():
            yield (
                f"{attack.text} had nothing to attack: no frame suits {attack.goal}. "
                "Check the model and --goal."
            )
        elif not series.succeeded.any():
            yield f"{attack.text} never succeeded, so there is nothing for a monitor to catch."
        if lucky := sum(trial.succeeded_unchanged for trial in series.trials if trial):
            yield (
                f"The detector's answers vary: asked again about the clean frames, it gave {attack.text} "
                f"what it wanted in {lucky:,} of {series.tried.sum():,}. That much success needs no attack."
            )
