"""Sizing chunks by the clock, so that a slow run reaches its checkpoint often."""

import dataclasses

# A chunk is left alone until it takes half or twice this long, since each new size compiles.
SECONDS_PER_CHUNK = 20.0
_MOST_GROWTH = 8


@dataclasses.dataclass(frozen=True)
class Pace:
    """What a first, small chunk cost. Part of that is work which any number of lanes share."""

    lanes: int
    seconds: float

    def is_quick_for(self, lanes: int) -> bool:
        """Whether a chunk of these lanes would be in time, even if they shared no work."""
        return self.seconds * lanes / self.lanes <= SECONDS_PER_CHUNK

    def affordable(self) -> int:
        """The lanes of the second chunk. It is larger, to tell shared work from each lane's."""
        return int(self.lanes * max(2, SECONDS_PER_CHUNK / self.seconds))

    def after(self, lanes: int, seconds: float) -> int:
        """The lanes of the next chunk, when the last had these."""
        per_lane = seconds / lanes
        if lanes > self.lanes:
            marginal = (seconds - self.seconds) / (lanes - self.lanes)
            per_lane = max(marginal, per_lane / _MOST_GROWTH)
        shared = seconds - per_lane * lanes
        # Smaller chunks than this would spend most of their time repeating the shared work.
        wanted = max(SECONDS_PER_CHUNK, shared) / max(per_lane, 1e-9)
        return lanes if lanes / 2 < wanted < 2 * lanes else max(int(wanted), 1)
