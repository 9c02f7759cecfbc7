"""The trained model: how it is stored, and what can be done with it without Spark."""
