"""The L3 agent's `firewall` extension. It uses only what any other extension may."""
