"""What the tasks do in each stage of a job."""
