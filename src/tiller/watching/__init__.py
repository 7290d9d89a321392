"""A live page about the runs under a folder."""
