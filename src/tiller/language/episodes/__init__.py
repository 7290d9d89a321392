"""A language model that acts over several turns: it calls tools, or plays an environment's game."""
