"""Raise this with any change after which the same request and seed can give other tokens on the same kernel."""

ARITHMETIC_REVISION = 3
