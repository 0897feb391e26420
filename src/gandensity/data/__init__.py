"""Images: reading them from files, and bringing them to one form."""
