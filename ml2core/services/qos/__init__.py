"""QoS policies, their rules, and the ports and networks that use them."""
