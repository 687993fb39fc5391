"""Brings databases of older formats to the present one."""
