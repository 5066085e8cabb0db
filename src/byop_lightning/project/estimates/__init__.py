"""Figures that follow from the labels: checks, scores, forecasts and drift."""
