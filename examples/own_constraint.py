"""A constraint of your own: one row of the camera's sensor is stuck at white."""

import tempfile

from deepxplore_py import Constraint, demo, generate


class StuckRow(Constraint):
    def sample(self, seeds, rng):
        """A random edit of each seed. Seeds are uint8 (N, C, H, W)."""
        edits = self.start(seeds)
        edits.x[range(len(seeds)), :, rng.integers(seeds.shape[2], len(seeds))] = 255
        return edits

    def holds(self, seeds, edits):
        """Whether each edit is allowed. Every finding must pass this before it is saved."""
        changed = edits.x != seeds
        white = (edits.x == 255) | ~changed
        return (changed.any(3).any(1).sum(1) <= 1) & white.flatten(1).all(1)


def haze(images, amounts):
    """A fault with one strength needs only a function of images and amounts, both in 0..1."""
    return images + 0.6 * amounts * (0.8 - images)


run = generate(
    [demo.lenet1(), demo.lenet5()],
    demo.digits(),
    constraints=[StuckRow(), haze],
    num_seeds=50,
    certify="none",
    out=tempfile.mkdtemp(),
)
print(run)
