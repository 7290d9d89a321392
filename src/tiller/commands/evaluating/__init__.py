"""The two halves of `tiller eval`."""
