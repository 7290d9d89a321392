"""Agents in Gymnasium environments, and reward models over their transitions."""
