"""The distributed jobs. They use the DataFrame API alone, and tasks capture plain values."""
