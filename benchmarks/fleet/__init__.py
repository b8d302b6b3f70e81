"""A cloud of 10 hosts against one of 1,000, on RabbitMQ and MariaDB."""
