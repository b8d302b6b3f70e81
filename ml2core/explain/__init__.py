"""`ml2 explain`: what matters about a resource, and whether a packet and its reply arrive.

It reads the database and sends nothing. `walk.py` follows a packet; start reading there.
"""

from .answer import Answer, Question, answer
from .subjects import describe

__all__ = ["Answer", "Question", "answer", "describe"]
