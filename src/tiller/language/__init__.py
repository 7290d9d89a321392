"""Language models as policies and as reward networks."""
