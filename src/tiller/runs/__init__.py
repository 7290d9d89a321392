"""Run folders, checkpoints and reports."""
