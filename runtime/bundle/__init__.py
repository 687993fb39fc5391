"""The folder that export writes and a node reads, and the limits within which its graphs must answer."""
