"""The names by which released migrations import `ml2core.api.tables`."""

from ml2core.api.tables import LongText, column, create_tables, new_metadata, resource_table

__all__ = ["LongText", "column", "create_tables", "new_metadata", "resource_table"]
