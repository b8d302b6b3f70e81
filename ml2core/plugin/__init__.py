"""The core plugin: resources, and the one path that every write takes."""
