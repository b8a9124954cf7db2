"""The temporal rule, which turns suspicious frames into an alarm."""

import re
from collections import deque
from dataclasses import dataclass

import numpy as np

from askance.arrays import Floats
from askance.errors import InputError

_LONGEST_WINDOW = 1000


@dataclass(frozen=True)
class Rule:
    """An alarm stands while at least `needed` of the last `window` frames are suspicious."""

    needed: int
    window: int

    def __post_init__(self) -> None:
        if not 1 <= self.needed <= self.window <= _LONGEST_WINDOW:
            raise InputError(f"the rule {self} needs 1 ≤ K ≤ N ≤ {_LONGEST_WINDOW}")

    @classmethod
    def parse(cls, text: str) -> "Rule":
        match = re.fullmatch(r"(\d{1,9})(?:\s*(?:of|/)\s*(\d{1,9}))?", text.strip())
        if match is None:
            raise InputError(f"the rule {text!r} is neither a number of frames in a row nor KofN, as in 2of3")
        return cls(int(match[1]), int(match[2] or match[1]))

    def __str__(self) -> str:
        return f"{self.needed}of{self.window}"

    def levels(self, scores: Floats) -> Floats:
        """Each frame's alarm level, which is the `needed`-th highest score of the last `window` frames.

        The alarm is on wherever that exceeds the threshold.
        """
        padded = np.concatenate([np.full(self.window - 1, -np.inf), scores])
        windows = np.lib.stride_tricks.sliding_window_view(padded, self.window)
        return np.partition(windows, -self.needed, axis=1)[:, -self.needed]


class AlarmWindow:
    """Applies a rule to a stream of frames.

    Leave out the frames that are sensor faults. If they cleared the window or counted as clean, an attacker
    could hold the alarm off by blanking every third frame.
    """

    def __init__(self, rule: Rule) -> None:
        self._needed = rule.needed
        self._recent: deque[bool] = deque(maxlen=rule.window)

    def update(self, suspicious: bool) -> bool:
        """Add a frame, and say whether the alarm is on."""
        self._recent.append(suspicious)
        return sum(self._recent) >= self._needed


#: The paper's three in a row. Two of three fires a frame sooner, but also on clean video.
DEFAULT_RULE = "3of3"
#: An audit scores these beside the rule that it is given.
COMPARED_RULES = (Rule(3, 3), Rule(2, 3))
