"""Derives `_STIRLING` in frontend/science/special/stirling.py, and prints it with its greatest errors.

    python tools/fit_stats.py

Stirling's own series diverges near 1. This interpolates at Chebyshev's nodes, for all of y >= 1.
"""

import mpmath as mp
import numpy as np

mp.mp.dps = 50


def scaled_error(inverse: mp.mpf) -> mp.mpf:
    y = 1 / inverse
    return y * (mp.loggamma(y + 1) - (y + 0.5) * mp.log(y) + y - mp.log(2 * mp.pi) / 2)


if __name__ == "__main__":
    for dtype, terms in (np.float32, 7), (np.float64, 20):
        found = [dtype(each) for each in mp.chebyfit(scaled_error, [0, 1], terms)]
        points = mp.linspace(0, 1, 201)[1:]
        error = max(abs(mp.polyval(list(map(float, found)), x) - scaled_error(x)) * x for x in points)
        print(f"{dtype.__name__}, within {float(error):.1e}: ({', '.join(map(str, reversed(found)))})")
