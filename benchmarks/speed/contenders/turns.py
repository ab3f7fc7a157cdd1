"""A contender's end of the race: it reads a number of rounds, plays them and prints the time."""

import sys
import time


class Turns:
    def __init__(self) -> None:
        self._left, self._began = 1, time.perf_counter()

    def tick(self) -> None:
        """To be called after each round. Waits between turns, and exits after the last."""
        self._left -= 1
        if self._left:
            return
        print(time.perf_counter() - self._began, flush=True)
        self._left = int(sys.stdin.readline() or 0)
        if not self._left:
            sys.exit()
        self._began = time.perf_counter()
