"""The steps that commands share, from loading models to filling a run folder."""
