"""The camera monitor: its checks, its calibration, its tracker and what it records."""
