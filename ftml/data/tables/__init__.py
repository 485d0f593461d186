"""Reading a table from the files that people save: text, Parquet and workbooks."""
