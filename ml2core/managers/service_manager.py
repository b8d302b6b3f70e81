"""Load the service plugins."""

from ml2core.api import ServicePlugin

from .loading import DriverManager


class ServiceManager(DriverManager[ServicePlugin]):
    group = "ml2core.service_plugins"
    section = "DEFAULT"
    option = "service_plugins"
    noun = "service plugin"
    base = ServicePlugin
