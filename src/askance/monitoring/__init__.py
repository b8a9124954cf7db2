"""What every monitor shares: checks, calibrated thresholds, the temporal rule and the monitor's file."""
