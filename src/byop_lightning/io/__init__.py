"""Folders, tables, feature files and images, read into one listing."""
