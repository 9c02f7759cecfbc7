"""What a person looks at, drawn from a run folder."""
