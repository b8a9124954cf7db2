"""Auditing LiDAR detectors. Start at `audit.audit`."""
