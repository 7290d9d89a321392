"""The built-in tasks of `tiller demo`, one module each."""
