"""Charts as plain `data`, which needs only numpy, and `plots`, which draws it with matplotlib.

The charts of a result are made beside that result.
"""
