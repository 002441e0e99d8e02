"""Raise this with any change after which the same request and seed can give other tokens."""

ARITHMETIC_REVISION = 3
