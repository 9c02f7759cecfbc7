"""Tables as users bring them: files, columns and scaling."""
