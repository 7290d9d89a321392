"""The parts of `tiller loop`: a coach, and a pupil for each domain."""
