"""All that exists only for speed. Nothing here knows any physics, and nothing changes a result beyond rounding."""
