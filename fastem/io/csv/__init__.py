"""Delimited text. `inference.infer_csv_format` determines a file's format, and `reader.CsvReader` reads its rows."""
