"""Parses and prints. Each command imports what it needs when it runs."""
