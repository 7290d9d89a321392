"""The two halves of `tiller fit`."""
