"""A reward over HTTP: the server of `tiller serve`, and its client."""
