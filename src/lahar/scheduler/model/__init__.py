"""What a cycle says of each job and queue."""
