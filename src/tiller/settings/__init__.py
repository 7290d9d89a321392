"""The options of every command, each declared once. Nothing heavy is imported here, so `--help` is quick."""
