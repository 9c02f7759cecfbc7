"""What a trained map shows: arrays in, arrays out."""
