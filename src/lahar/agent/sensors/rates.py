"""How fast a counter has been rising."""

from collections import deque


class Rate:
    def __init__(self, window: float) -> None:
        self.seconds = 0.0
        """Over how long the last rate was taken: the window or a little more, once there are readings that old."""
        self._window = window
        self._readings: deque[tuple[float, int]] = deque()

    def update(self, now: float, count: int | None) -> float | None:
        """For each second. None until it has been watched for a tenth of the window."""
        readings = self._readings
        if count is None or (readings and (now < readings[-1][0] or count < readings[-1][1])):
            readings.clear()
        if count is None:
            return None
        readings.append((now, count))
        while len(readings) > 1 and now - readings[1][0] >= self._window:
            readings.popleft()
        then, earlier = readings[0]
        self.seconds = now - then
        return (count - earlier) / self.seconds if self.seconds >= self._window / 10 else None
