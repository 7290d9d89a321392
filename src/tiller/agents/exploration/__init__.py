"""Ways to come upon new behaviour, and to pick out what is worth asking about."""
