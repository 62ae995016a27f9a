"""Charts. All is plain data that needs only numpy, but for `plots`, which draws it with matplotlib."""
