"""Turning night.sqlite into something that can be handed on."""
