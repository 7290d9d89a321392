from tiller.cli import program

raise SystemExit(program())
