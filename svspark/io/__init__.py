"""File access on local and remote storage, and table readers and writers."""
