"""Mechanism drivers: what makes a segment real on a host."""
