"""Metrics, health, alert rules and the dashboard."""
