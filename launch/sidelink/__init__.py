"""Sidelink."""
