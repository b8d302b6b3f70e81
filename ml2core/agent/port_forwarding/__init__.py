"""The L3 agent's `port_forwarding` extension."""
