"""Files and folders, read once whatever their names."""
