"""One module for each command, or for a pair that share their options."""
