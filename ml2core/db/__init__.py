"""The engine, transactions, tables and the schema's version."""
