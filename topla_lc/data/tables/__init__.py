"""The one reader and writer of tables: CSV and TSV files, gzipped or not, and xlsx workbooks."""
