"""Topics: connections, the two clients, and reading from stored offsets."""
