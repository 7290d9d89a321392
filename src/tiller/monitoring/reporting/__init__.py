"""The pages about runs and audits: a verdict, then the figures with their meanings."""
