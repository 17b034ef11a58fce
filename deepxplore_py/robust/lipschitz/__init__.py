"""Layers and networks whose L2 Lipschitz constant is bounded by construction."""
