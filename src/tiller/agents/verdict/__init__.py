"""The measurements behind an agent's verdict: its successes, and how far it comes from doing nothing to doing well."""
