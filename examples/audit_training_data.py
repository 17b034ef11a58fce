"""Poison the demo's digits in two ways, and let the audit find both.

Fifty digits of each class are enough to find a trigger, and few for finding flips.
"""

import numpy as np

from deepxplore_py import audit, demo

digits = demo.digits()
x, y = digits.x.copy(), digits.y.copy()

flipped = np.flatnonzero(y == 1)[:15]
y[flipped] = 0
triggered = np.flatnonzero(digits.y > 4)[:20]
x[triggered, 24:27, 24:27], y[triggered] = 255, 3

# The model only gives the architecture: the audit trains fresh copies of it. It may be left out.
result = audit(demo.lenet5, (x, y), out="deepxplore-audit")
print(result)

caught = np.isin(result.flagged, [*flipped, *triggered]).sum()
print(f"\n{caught} of the 35 poisoned digits were flagged, and {result.count - caught} others.")
