"""What `tiller audit` checks of an environment's reward model."""
