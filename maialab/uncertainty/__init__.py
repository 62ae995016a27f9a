"""Intervals: `draws` of all that is doubtful, which any result above can be evaluated on."""
