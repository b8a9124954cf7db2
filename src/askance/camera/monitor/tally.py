"""Which frames count as evidence of clean driving, and how much evidence they are."""

import hashlib
from collections.abc import Iterable, Iterator

from askance.camera.monitor.faults import FaultWatch
from askance.camera.sources import Frame
from askance.camera.sources.sequences import Place, placed
from askance.execution.hashing import fingerprint


class Tally:
    """`apart_from` is an audit's tally, whose frames do not count here."""

    def __init__(self, apart_from: "Tally | None" = None) -> None:
        self.names: list[str] = []
        self.places: list[Place] = []
        self.observations, self.hours, self.left_out = 0, 0.0, 0
        self.digest = hashlib.sha256()
        self._seen: set[bytes] = set(apart_from._seen) if apart_from else set()
        self._kinds = "blank, frozen, repeated or audited" if apart_from else "blank, frozen or repeated"

    def usable(self, frames: Iterable[Frame]) -> Iterator[tuple[Frame, Place]]:
        """Without sensor faults, which a monitor does not judge, and without frames that came before."""
        faults, before, unit, gap_s = FaultWatch(), None, None, 0.0
        for frame, place in placed(frames):
            content = bytes.fromhex(fingerprint(frame.image))
            follows = place.position > 0 and before is not None
            gap_s += place.gap_s
            if (fault := faults.update(frame.image)) or content in self._seen:
                self.left_out += 1
                # A frame that is merely shown twice does not break its run.
                if fault or not follows or content != before:
                    before = None
                continue
            self._seen.add(content)
            self.digest.update(content)
            self.observations += place.unit != unit
            before, unit = content, place.unit
            yield frame, self._count(frame, gap_s if follows else None)
            gap_s = 0.0

    def _count(self, frame: Frame, gap_s: float | None) -> Place:
        """`gap_s` is None for the first frame of a run."""
        last = self.places[-1] if self.places else Place(-1, 0, 0, 0.0)
        run, position = (last.run + 1, 0) if gap_s is None else (last.run, last.position + 1)
        self.places.append(place := Place(run, position, self.observations - 1, gap_s or 0.0))
        self.names.append(frame.name)
        self.hours += place.gap_s / 3600
        return place

    @property
    def notes(self) -> list[str]:
        return [f"{self.left_out:,} {self._kinds} frames were left out."] if self.left_out else []
