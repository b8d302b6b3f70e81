"""What every resource shares: one write, storage, locks, lists, validation, tags and quotas."""
