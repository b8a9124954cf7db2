"""Auditing monitors against attacks on one detector."""
