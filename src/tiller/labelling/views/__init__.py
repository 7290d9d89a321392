"""Replies and clips, as the page needs them to show them."""
