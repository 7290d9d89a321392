"""Where questions come from, for `label` and `loop`."""
