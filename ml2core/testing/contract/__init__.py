"""The contract kit: put a driver through a real server, and judge it by the rules."""
