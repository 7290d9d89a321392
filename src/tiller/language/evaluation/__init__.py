"""Measuring a language policy beside another, in `tiller eval` and as it trains."""
