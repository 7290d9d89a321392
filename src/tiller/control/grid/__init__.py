"""Grid worlds: maps, dynamics, shaping, a simulated rater and pictures."""
