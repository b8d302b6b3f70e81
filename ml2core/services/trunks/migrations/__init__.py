"""The history of the trunks' table."""
