"""The model against measurements: `scoring` predicts each row, and `scores` sums up the errors."""
