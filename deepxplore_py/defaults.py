"""Defaults that both the Python API and `--help` show. This module imports nothing."""

THRESHOLD = 0.5
"""The scaled value that a neuron must pass to be covered."""

CRITERIA = ("nc", "kmnc", "nbc", "snac", "tknc")
SECTIONS = 1000
"""Into how many parts KMNC cuts each neuron's range."""
TOP_K = 1

DEMO_FOLDER = "deepxplore-demo"
DEMO_DIGITS = "deepxplore_py.demo:digits"
"""Names the digits that ship in the package, wherever a path to inputs is taken."""
MIN_GAP = 0.01
COSINE_TOLERANCE = 0.05
CONFIDENCE, OBJECT_GAP = 0.3, 0.2
"""The score from which a detector reports an object, and by how much another's must be lower."""
AREA = 0.05
"""The share of the pixels on which segmenters must disagree."""
ALLOW = 0.02
"""The share of the seeds that a candidate may lose to its baseline."""
LAMBDA2 = 0.1
STRATEGIES = ("guided", "paper", "random")
EFFORTS = ("default", "thorough")
CERTIFICATES = ("none", "lipschitz", "bounds")

GENERATE: dict = {"certify": "lipschitz", "device": "cpu", "check": True}
"""Those of `generate` that are neither None nor among its `Settings`."""

NORMS = ("l2", "linf")
METHODS = ("lipschitz", "bounds", "smoothing")
SIGMA = 0.25
SAMPLES = 1000
ALPHA = 0.001
"""Randomized smoothing: the noise, the votes for each input, and the chance of a wrong radius."""

RETRAINING_METHODS = ("findings", "pgd", "oat", "oats")
ROUNDS = 25
"""Of search and fine-tuning, in `retrain`."""
ADVERSARIAL_EPOCHS = 3
