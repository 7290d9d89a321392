"""Whether a trained agent is good: its successes, and how far it comes from doing nothing to doing well."""
