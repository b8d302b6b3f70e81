"""The contract kit: run a driver in a real server, and check that it follows the rules."""
