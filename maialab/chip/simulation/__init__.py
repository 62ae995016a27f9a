"""Running a program: the `simulator`, the checks for `deadlocks` and `races`, its `values` and its `profile`."""
