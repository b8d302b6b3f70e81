"""The metadata service.

guest -> haproxy in a namespace (`proxies`) -> UNIX socket (`server`) -> Nova (`nova`)

Any agent that has namespaces can run `Proxies`. The metadata agent knows of no namespace.
"""
