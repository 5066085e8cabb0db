"""The tables, the report and the exports, all made from a project's one table of labels."""
