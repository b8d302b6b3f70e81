"""The L3 agent's `fip_qos` and `gateway_ip_qos` extensions."""
