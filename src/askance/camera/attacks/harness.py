"""Running an attack on frames. No attack grades itself: the detector is asked again about the 8-bit image."""

import secrets
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np
from pydantic import BaseModel

from askance.arrays import Array
from askance.camera.attacks.kinds import GRADIENT_ATTACKS, Attack
from askance.camera.attacks.task import Attempt, Target
from askance.camera.detections import Detections
from askance.camera.images import size_of
from askance.camera.recipes import Recipe, RecipeSet
from askance.camera.sources import Frame
from askance.camera.sources.sequences import Place
from askance.execution.cache import Cache
from askance.execution.hashing import fingerprint
from askance.execution.reuse import DetectorCache
from askance.execution.seeds import rng_for
from askance.execution.user_code import inspect_user_code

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


def _recipe_key(recipe: Recipe) -> str:
    """Follows the code of its squeezers and distance, which may be a user's own."""
    code = inspect_user_code(recipe)
    return (
        fingerprint(code.fingerprint, sorted(code.surroundings.read.items())) if code else secrets.token_hex()
    )


@dataclass(frozen=True)
class Harness:
    panel: RecipeSet
    #: None keeps nothing.
    cache: DetectorCache | None
    #: One for each of the panel's recipes.
    recipe_keys: tuple[str, ...] = ()

    @classmethod
    def of(cls, panel: RecipeSet, *, cache: bool, resume: bool) -> "Harness":
        detector = panel.detector
        if not cache or not ((known := detector.fingerprint()) or detector.reload):
            return cls(panel, None)
        # What can be seen of an opaque detector must still match for a run to resume.
        seen = (detector.name, detector.sha256, detector.source_sha256, detector.settings_fingerprint())
        store, name = Cache.named("camera", compress=True), fingerprint(*seen, Path.cwd())
        answers = DetectorCache(store, name, known, detector.surroundings, resume=resume)
        return cls(panel, answers, tuple(map(_recipe_key, panel.recipes.values())))

    def watching(self) -> AbstractContextManager[None]:
        """Every call of the detector goes in this block, so that the cache learns which files it reads."""
        return self.cache.watching() if self.cache else nullcontext()

    def propose(self, images: Sequence[Array]) -> list[Detections]:
        with self.watching():
            return self.panel.detector.propose(images)

    def detect(self, images: Sequence[Array]) -> list[Detections]:
        with self.watching():
            return self.panel.detector(images)

    def run(self, attack: Attack, batch: Batch, clean: Sequence[Detections]) -> dict[int, Attacked]:
        """By index in `batch`, the frames that have something to attack."""
        targets = {}
        for index, ((frame, place), found) in enumerate(zip(batch, clean, strict=True)):
            rng = rng_for(self.panel.seed, attack.kind, frame.name)
            if aim := attack.aim(found, size_of(frame.image), place.position, rng):
                targets[index] = Target(frame.image, found, aim, rng)
        # Noise is cheaper to make again than to store.
        if self.cache is None or attack.kind not in GRADIENT_ATTACKS:
            return self._attempt(attack, targets)
        keys = {
            index: self.cache.entry(*self._question(attack, target, batch[index][0].name))
            for index, target in targets.items()
        }
        recalled = {
            index: Attacked(target, Attempt(target.image + entry["change"], int(entry["steps"])))
            for index, target in targets.items()
            if (entry := self.cache.get(keys[index]))
        }
        made = self._attempt(attack, {index: own for index, own in targets.items() if index not in recalled})
        for index, own in made.items():
            # The difference wraps around in uint8, and compresses far better than the image.
            change = own.attempt.image - own.target.image
            self.cache.put(keys[index], {"change": change, "steps": np.array(own.attempt.steps)})
        return dict(sorted((recalled | made).items()))

    def _attempt(self, attack: Attack, targets: dict[int, Target]) -> dict[int, Attacked]:
        with self.watching():
            attempts = attack.attempt(self.panel, list(targets.values())) if targets else []
        return dict(zip(targets, map(Attacked, targets.values(), attempts), strict=True))

    def _question(self, attack: Attack, target: Target, name: str) -> list[object]:
        """All that an attempt depends on, beside the detector."""
        places = np.append(target.aim.wanted, [] if target.aim.victim is None else target.aim.victim).round(1)
        monitor = [self.recipe_keys[0], self.panel.classes, self.panel.seed, name]
        return [
            replace(attack, text=""),
            target.image,
            places,
            *(monitor if attack.kind == "adaptive" else ()),
        ]
