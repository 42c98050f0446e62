"""Readers for CSV, Excel, Parquet and .npy files with named columns. The entry point is `factory.open_table`."""
