"""What the servers of Tiller share: listening, who may connect, and the common parts of their pages."""
