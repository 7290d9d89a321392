"""Sampling on vLLM servers, which are given the weights after every update."""
