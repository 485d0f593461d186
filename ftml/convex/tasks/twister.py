"""The random numbers of generated tasks: those that torch's CPU generator gives for a seed.

They are drawn here so that a seed's tasks are the same in every release, and need no torch.
"""

import math

import numpy as np

from ftml.convex.arithmetic import Array


class Twister:
    def __init__(self, seed: int) -> None:
        self._bits, self._spare = np.random.MT19937(0), list[float]()
        np.random.RandomState(self._bits).seed(seed)  # Only this seeds it as torch does.

    def words(self, count: int) -> Array:
        return self._bits.random_raw(count).astype(np.uint32)

    def uniform(self, *shape: int) -> Array:
        high, low = self.words(2 * math.prod(shape)).reshape(-1, 2).T
        return np.asarray((high & 2**21 - 1) * 2.0**-21 + low * 2.0**-53).reshape(shape)

    def normal(self, *shape: int) -> Array:
        """In float32, by Box and Muller's method: in blocks of 16, unless there are fewer."""
        count = math.prod(shape)
        if count < 16:
            return np.array(self._few(count), np.float32).reshape(shape)
        words = self.words(count)
        if count % 16 == 0:
            return _blocks(words).reshape(shape)
        first, last = _blocks(words[: -(count % 16)]), _blocks(self.words(16))
        return np.concatenate([first[: count - 16], last]).reshape(shape)

    def _few(self, count: int) -> list[float]:
        """They come in pairs, and the last one left over is the first of the next call."""
        values = self._spare
        for turn, size in self.uniform((count - len(values) + 1) // 2, 2).tolist():
            radius = math.sqrt(-2 * math.log1p(-size))
            values += [radius * math.cos(math.tau * turn), radius * math.sin(math.tau * turn)]
        self._spare = values[count:]
        return values[:count]


def _blocks(words: Array) -> Array:
    size, turn = (words & 2**24 - 1).reshape(-1, 2, 8).swapaxes(0, 1).astype(np.float32, order="C")
    radius = np.sqrt(-2 * np.log(1 - size * np.float32(2**-24)))
    turn *= np.float32(math.tau * 2**-24)
    return np.stack([radius * np.cos(turn), radius * np.sin(turn)], 1).ravel()
