"""The reports of pstn-report: a page, tables, and archives for GBIF, each made from a database."""
