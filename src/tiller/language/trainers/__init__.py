"""Supervised fine-tuning, DPO, KTO and RL for a language model."""
