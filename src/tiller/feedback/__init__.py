"""What teachers say about behaviour: judgements, and the files and stores that hold them."""
