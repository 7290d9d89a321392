"""What only the lead of a labelling job sees and does."""
