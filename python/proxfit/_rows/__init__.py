"""Where the rows live. `rows.Rows` is the interface, which `memory`, `compressed` and `proxfit._dask` implement."""
