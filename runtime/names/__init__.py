"""Reads scientific names and checklists, whether they come from a folder, a table, a list or a keyboard.

parsing.py      one name, by its form alone
checklist.py    one table or list: tables.py finds its rows, and entries.py reads each
matching.py     a model's classes on one checklist
resolver.py     one accepted name for each taxon, across all of a database's checklists and models
"""
