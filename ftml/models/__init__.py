"""Models of tables: fitting, files, predicting and explaining. Importing this loads nothing."""
