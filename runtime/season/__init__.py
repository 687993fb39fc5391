"""Runs the cards of many traps into one database: a task for each night, and one writer."""
