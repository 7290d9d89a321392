"""The two halves of `tiller audit`."""
