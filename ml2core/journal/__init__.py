"""The transactional outbox that delivers every committed change to every driver."""
