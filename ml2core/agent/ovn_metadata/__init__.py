"""Metadata for the guests of an OVN host. It needs no broker, and never talks to the server.

southbound database (`southbound`) -> what the host should serve (`networks`)
    -> a namespace with a proxy for each network (`namespaces`)
"""
