pytest_plugins = ["tests.rabbitmq"]
