"""Running an attack on frames. No attack grades itself: the detector is asked again about the 8-bit image."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np
from pydantic import BaseModel

from askance.arrays import Array
from askance.camera.attacks.kinds import GRADIENT_ATTACKS, Attack
from askance.camera.attacks.task import Attempt, Target
from askance.camera.detections import Detections
from askance.camera.images import size_of
from askance.camera.recipes import Panel
from askance.camera.sources import Frame
from askance.camera.sources.runs import Place
from askance.runs.cache import Cache
from askance.runs.hashing import fingerprint
from askance.runs.reuse import detector_key
from askance.runs.seeds import rng_for

Batch = Sequence[tuple[Frame, Place]]


class Outcome(BaseModel, frozen=True):
    succeeded: bool
    #: The largest change of a pixel and the root mean square of the changes, in grey levels.
    linf: int
    rms: float
    #: Gradient steps or, for noise and brightness, queries.
    steps: int


@dataclass(frozen=True)
class Attacked:
    target: Target
    attempt: Attempt

    def outcome(self, attack: Attack, found: Detections) -> Outcome:
        """Given what the detector finds in the attacked image."""
        clean, image = self.target.image, self.attempt.image
        linf = int(cv2.norm(clean, image, cv2.NORM_INF))
        return Outcome(
            # A detector that answers differently on an unchanged image has not been attacked.
            succeeded=0 < linf <= attack.bound and attack.succeeded(self.target, found),
            linf=linf,
            rms=cv2.norm(clean, image, cv2.NORM_L2) / np.sqrt(image.size),
            steps=self.attempt.steps,
        )


@dataclass(frozen=True)
class Harness:
    panel: Panel
    #: The detector's key in the cache, or None to keep nothing.
    key: str | None
    cache: Cache

    @classmethod
    def of(cls, panel: Panel, *, cache: bool, resume: bool) -> "Harness":
        detector, key = panel.detector, None
        if cache:
            known = detector.fingerprint()
            # What can be seen of an opaque detector must still match for a run to resume.
            seen = fingerprint(
                detector.name, detector.sha256, detector.source_sha256, detector.settings_fingerprint()
            )
            key = detector_key(known, seen, resume=resume) if known or detector.reload else None
        return cls(panel, key, Cache.named("camera", compress=True))

    def run(self, attack: Attack, batch: Batch, clean: Sequence[Detections]) -> dict[int, Attacked]:
        """By index in `batch`, the frames that have something to attack."""
        targets = {}
        for index, ((frame, place), found) in enumerate(zip(batch, clean, strict=True)):
            rng = rng_for(self.panel.seed, attack.kind, frame.name)
            if aim := attack.aim(found, size_of(frame.image), place.position, rng):
                targets[index] = Target(frame.image, found, aim, rng)
        keys = {index: self._key(attack, target, batch[index][0].name) for index, target in targets.items()}
        attempts = {
            index: kept
            for index, key in keys.items()
            if key and (kept := self._recall(key, targets[index].image))
        }
        if missing := [index for index in targets if index not in attempts]:
            for index, attempt in zip(
                missing, attack.attempt(self.panel, [targets[i] for i in missing]), strict=True
            ):
                attempts[index] = attempt
                if key := keys[index]:
                    # The difference wraps around in uint8, and compresses far better than the image.
                    self.cache.put(
                        key,
                        {"change": attempt.image - targets[index].image, "steps": np.array(attempt.steps)},
                    )
        return {index: Attacked(target, attempts[index]) for index, target in targets.items()}

    def _key(self, attack: Attack, target: Target, name: str) -> str | None:
        # Noise is cheaper to make again than to store.
        if self.key is None or attack.kind not in GRADIENT_ATTACKS:
            return None
        draws = (self.panel.seed, name, str(next(iter(self.panel.recipes.values()))), self.panel.classes)
        places = np.append(target.aim.wanted, [] if target.aim.victim is None else target.aim.victim).round(1)
        return fingerprint(
            self.key, replace(attack, text=""), target.image, places, attack.kind == "adaptive" and draws
        )

    def _recall(self, key: str, clean: Array) -> Attempt | None:
        entry = self.cache.get(key)
        return None if entry is None else Attempt(clean + entry["change"], int(entry["steps"]))
