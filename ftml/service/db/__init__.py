"""The database: its schema, its transactions and its migrations."""
