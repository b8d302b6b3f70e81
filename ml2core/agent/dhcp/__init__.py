"""The DHCP agent: for each network, a namespace with a dnsmasq."""
