"""Reads frames from files, folders, videos and cameras."""
