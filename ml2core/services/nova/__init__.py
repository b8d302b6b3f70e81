"""Tell Nova what happens to its servers' ports."""
