"""What people say about behaviour: records, and the files that hold them."""
