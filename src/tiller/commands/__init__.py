"""One module a verb. Its `run(settings)` serves the command line and the Python API alike."""
