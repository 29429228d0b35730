"""Fits and predictions on Dask collections. It is imported only when one arrives.

`blocks` lines the inputs up and runs passes over them. Under the squared loss, one pass gives an R factor (`squared`).
A classifier takes a pass (`expansion`) for each Newton step (`newton`). Every solve is the engine's own.
"""
