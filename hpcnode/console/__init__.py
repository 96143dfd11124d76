"""The two full screens: `status` to watch, and `manager` to steer."""
