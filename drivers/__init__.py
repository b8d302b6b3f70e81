"""The built-in drivers. They use only what a third party's driver can."""
